#pragma once

#include <functional>
#include <vector>

#include "base/owned.hpp"

namespace learner {
inline namespace base {

enum class SignalEffect { none, stop, snapshot };

// From now on, `signal` records a request instead of ending the process.
void handle_signal(int signal, SignalEffect effect);

// Whether the signal is ignored, as under nohup.
bool is_ignored(int signal);

struct SignalRequests {
  bool stop = false;
  bool snapshot = false;
};

// The requests since the last call.
SignalRequests take_signal_requests();

// For a library that trains in another program, whose own handlers stay. SIGUSR1 and SIGUSR2 record
// requests from now on. SIGTERM and SIGHUP do so only while this exists, because they must still
// end a program that has no more steps to take.
class TrainingSignals : Immovable {
 public:
  TrainingSignals();
  ~TrainingSignals();

 private:
  std::vector<int> borrowed_;
};

// From now on the first SIGINT, SIGTERM or SIGHUP only makes check_interrupt throw, so that
// destructors remove what is half written. A second one ends the process.
void defer_interrupts();

void check_interrupt();

// Ending a process whose job has failed. No destructor runs, because any of them might block
// forever.

// Registers `duty`, which will run on its own thread and has one second to finish.
void on_abort(std::function<void()> duty);

// Exits after the duties, but no sooner than `least_seconds`.
[[noreturn]] void abort_with(int status, double least_seconds = 0);

// What the threads of this process tell the watchdog.

// Notes that a piece of work has finished. A job is not stalled while some rank keeps calling this.
void note_progress();

// While one exists, this process counts as waiting for other ranks.
struct WaitingForRanks : Immovable {
  WaitingForRanks();
  ~WaitingForRanks();
};

// While one exists, a failed job delays its exit a little.
struct UnsavedWork : Immovable {
  static constexpr double kMostSeconds = 5;
  static bool exists();

  UnsavedWork();
  ~UnsavedWork();
};

enum class Activity { working, waiting, still };

// Returns the activity since the last call.
Activity take_activity();

}  // namespace base
}  // namespace learner
