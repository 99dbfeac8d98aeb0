#pragma once

#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/owned.hpp"
#include "base/shape.hpp"

namespace learner {

// The live line of a training run.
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

}  // namespace learner
