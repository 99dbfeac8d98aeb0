#pragma once

#include <optional>

#include "train/snapshots.hpp"

namespace learner::monitor {

// Ends the log of a finished run with its best score, and the commands that use its weights.
class NextSteps : public train::SolverObserver {
 public:
  NextSteps(train::Solver& solver, const train::Snapshots& snapshots, Path run_folder)
      : solver_(solver), snapshots_(snapshots), run_folder_(std::move(run_folder)) {}

  void finish() override;

 private:
  train::Solver& solver_;
  const train::Snapshots& snapshots_;
  const Path run_folder_;  // Empty if the run is not recorded.
};

}  // namespace learner::monitor
