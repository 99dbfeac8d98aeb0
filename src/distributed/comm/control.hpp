#pragma once

// Private to this folder.

#include <atomic>
#include <deque>
#include <string>
#include <thread>
#include <vector>

#include "distributed/comm/mpi.hpp"
#include "distributed/comm/watch.hpp"

namespace learner {

// A thread on each rank, with a communicator of its own, that ends the whole job when one rank
// fails or stalls.
class Control : Immovable {
 public:
  // `hosts` has each rank's.
  Control(std::vector<std::string> hosts, double stall_timeout);
  // Waits until this rank's peers have also stopped.
  ~Control();

  // Has rank 0 print the job's first error, and every rank exit with `status`.
  [[noreturn]] void end_job(const std::string& message, int status);

 private:
  // The tag of a message, after those of heartbeats, which are an Activity. An error's and a quit's
  // text starts with the exit status.
  enum Kind : int { kError = static_cast<int>(Activity::still) + 1, kQuit, kQuitStalled, kStopped };

  void watch();
  void receive_all();
  void send(int rank, int tag, const std::string& text = "");
  void send_to_peers(int tag);
  void let_work_be_saved();
  [[noreturn]] void announce_and_exit(const std::string& message, int status, Kind quit = kQuit);
  [[noreturn]] void exit_quietly(int status, Kind quit);

  mpi::Comm comm_{mpi::Comm::Span::all_ranks};
  Watch watch_;
  const std::vector<int> peers_ = watch_.peers();
  const double stall_timeout_;

  std::deque<std::string> sent_;  // MPI may read a message after the call that sends it.
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace learner
