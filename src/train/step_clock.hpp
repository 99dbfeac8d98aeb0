#pragma once

#include <optional>

#include "base/clock.hpp"
#include "report/advice.hpp"
#include "train/net_runner.hpp"

namespace learner {

// Times one rank's training steps, and leaves out the tests and snapshots between them.
class StepClock {
 public:
  StepClock(Device& device, const NetRunner& runner) : device_(device), runner_(runner) {}

  // Before each step is launched.
  void count_step();
  // It waits for the device.
  void pause();

  Index steps() const { return steps_; }
  // Pauses, and gives the means of the steps since the last call.
  RankLoad take();

 private:
  // Seconds since some earlier moment.
  struct Reading {
    double wall = 0, compute = 0, exchange = 0, loading = 0, queued = 0, processor = 0;
  };

  Reading read() const;

  Device& device_;
  const NetRunner& runner_;
  const Stopwatch watch_;
  std::optional<Reading> since_;
  Reading sum_;
  Index steps_ = 0;
};

}  // namespace learner
