#pragma once

// Private to this folder.

#include <atomic>
#include <deque>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "comm/mpi.hpp"

namespace learner {

// A thread on each rank, with a communicator of its own, that ends the whole job when one rank
// fails or falls silent. Every rank reports to rank 0, which reports to rank 1.
class Control : Immovable {
 public:
  // `names` says who each rank is, for messages.
  Control(std::vector<std::string> names, const std::atomic<double>& stall_timeout);
  // Waits until the ranks that report to this one have also stopped.
  ~Control();

  // Has rank 0 print the job's first error, and every rank exit with `status`.
  [[noreturn]] void end_job(const std::string& message, int status);

 private:
  // The tag of a message. An error's and a quit's text starts with the exit status.
  enum Kind : int { kHeartbeat, kError, kQuit, kStopped };

  void watch();
  void receive_all();
  void check_silence(double seconds_passed);
  void send(int rank, Kind kind, const std::string& text = "");
  [[noreturn]] void announce_and_exit(const std::string& message, int status);
  [[noreturn]] void exit_quietly(int status);

  mpi::Comm comm_{mpi::Comm::Span::all_ranks};
  const int watcher_;
  const std::vector<std::string> names_;
  const std::atomic<double>& stall_timeout_;
  std::map<int, double> silence_;  // Seconds, for each rank that reports here and still runs.
  std::deque<std::string> sent_;   // MPI may read a message after the call that sends it.
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace learner
