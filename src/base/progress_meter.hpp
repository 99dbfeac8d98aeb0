#pragma once

#include <string>

#include "base/clock.hpp"
#include "base/owned.hpp"
#include "base/shape.hpp"

namespace learner {

// Shows how far a long task is, and the time left: as one line that changes on a terminal, and as
// occasional log lines elsewhere. A task that ends within a second shows nothing.
class ProgressMeter : Immovable {
 public:
  // As in "Converted 1200 of 5000 images".
  ProgressMeter(std::string verb, Index total, std::string things);
  ~ProgressMeter();

  // It also lets an interrupt end the task.
  void reach(Index done);

 private:
  const std::string verb_, things_;
  const Index total_;
  const bool is_terminal_;
  const Stopwatch watch_;
  double next_seconds_ = 1;
};

}  // namespace learner
