#pragma once

// Private to this folder.

#include <atomic>
#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "distributed/comm/mpi.hpp"
#include "distributed/comm/watch.hpp"

namespace learner::distributed {

// A thread on each rank, with a communicator of its own, that ends the whole job when one rank
// fails or stalls.
class Control : Immovable {
 public:
  // `hosts` has each rank's host. If `exits` is false, the end of the job shows only as a failure.
  Control(std::vector<std::string> hosts, double stall_timeout, bool exits);
  ~Control() { stop(); }

  // Waits until this rank's peers have also stopped, unless the job has failed.
  void stop();

  // Makes rank 0 print the job's first error, and every rank exit with `status`.
  [[noreturn]] void end_job(const std::string& message, int status);

  // For a job that does not exit.
  void abandon(const std::string& message);
  void on_failure(std::function<void()> duty);
  bool has_failed() const { return has_failed_; }
  const std::string& failure() const { return failure_; }

 private:
  // The tag of a message. Lower tags are heartbeats, which hold an Activity. The text of an error
  // or a quit starts with the exit status.
  enum Kind : int { kError = static_cast<int>(Activity::still) + 1, kQuit, kQuitStalled, kStopped };

  void watch();
  void receive_all();
  void send(int rank, int tag, const std::string& text = "");
  void send_to_peers(int tag);
  void tell_all(Kind quit, const std::string& text);
  void let_work_be_saved();
  // Call these while holding the MPI mutex, turn().
  void announce(const std::string& message, int status, Kind quit = kQuit);
  void note_failure(const std::string& message);
  [[noreturn]] void announce_and_exit(const std::string& message, int status, Kind quit = kQuit);
  [[noreturn]] void exit_quietly(int status, Kind quit);

  mpi::Comm comm_{mpi::Comm::Span::all_ranks};
  Watch watch_;
  const std::vector<int> peers_ = watch_.peers();
  const double stall_timeout_;

  std::deque<std::string> sent_;  // MPI may read a message after the call that sends it.
  const bool exits_;
  std::vector<std::function<void()>> duties_;
  std::string failure_;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace learner::distributed
