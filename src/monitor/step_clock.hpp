#pragma once

#include <optional>
#include <string>

#include "base/concurrency.hpp"
#include "base/owned.hpp"
#include "base/shape.hpp"
#include "engine/net.hpp"
#include "monitor/advice.hpp"

namespace learner::monitor {

// Times one rank's training steps, and leaves out the tests and snapshots between them.
class StepClock {
 public:
  StepClock(backend::Device& device, const engine::Net& net) : device_(device), net_(net) {}

  // Before each step is launched.
  void count_step();
  // It waits for the device.
  void pause();

  Index steps() const { return steps_; }
  // Pauses, and returns the means of the steps since the last call.
  RankLoad take();

 private:
  // Seconds since some earlier moment.
  struct Reading {
    double wall = 0, compute = 0, exchange = 0, loading = 0, queued = 0, processor = 0;
  };

  Reading read() const;

  backend::Device& device_;
  const engine::Net& net_;
  const Stopwatch watch_;
  std::optional<Reading> since_;
  Reading sum_;
  Index steps_ = 0;
};

// The progress line of a training run.
class ProgressLine : Immovable {
 public:
  // `records` is the size of an epoch.
  ProgressLine(Index last_step, double samples_per_step, std::optional<double> records)
      : last_step_(last_step), samples_per_step_(samples_per_step), records_(records) {}
  ~ProgressLine();

  // `steps` have ended, and the last of them began at `first_sample`.
  void reach(Index steps, Index first_sample, double loss);
  void show_testing() const;

 private:
  const Index last_step_;
  const double samples_per_step_;
  const std::optional<double> records_;
  std::string line_;
  Stopwatch since_drawn_, since_first_;
  std::optional<Index> first_steps_;
  Index drawn_steps_ = 0;
  double step_seconds_ = 0;  // A running mean.
};

}  // namespace learner::monitor
