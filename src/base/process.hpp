#pragma once

#include <functional>

#include "base/owned.hpp"

namespace learner::inline base {

enum class SignalEffect { none, stop, snapshot };

// From now on, `signal` makes a request in place of ending the process.
void handle_signal(int signal, SignalEffect effect);

// As under nohup.
bool is_ignored(int signal);

struct SignalRequests {
  bool stop = false;
  bool snapshot = false;
};

// The requests since the last call.
SignalRequests take_signal_requests();

// From now on the first SIGINT, SIGTERM or SIGHUP only makes check_interrupt throw, so that
// destructors remove what is half written. A second one ends the process.
void defer_interrupts();

void check_interrupt();

// The end of a process whose job has failed. No destructor runs, since any might wait for ever.

// `duty` will run on a thread of its own, and has a second.
void on_abort(std::function<void()> duty);

// Exits after the duties, but no sooner than `least_seconds`.
[[noreturn]] void abort_with(int status, double least_seconds = 0);

// What the threads of this process tell the watchdog.

// A piece of work has ended. A job in which some rank does this now and then is not stalled.
void note_progress();

// While one exists, this process waits for other ranks.
struct WaitingForRanks : Immovable {
  WaitingForRanks();
  ~WaitingForRanks();
};

// While one exists, a job that has failed puts off its end a little.
struct UnsavedWork : Immovable {
  static constexpr double kMostSeconds = 5;
  static bool exists();

  UnsavedWork();
  ~UnsavedWork();
};

enum class Activity { working, waiting, still };

// Since the last call.
Activity take_activity();

}  // namespace learner::inline base
