#pragma once

// What the threads of this process tell the watchdog.

#include "base/owned.hpp"

namespace learner {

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

}  // namespace learner
