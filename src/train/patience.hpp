#pragma once

#include <optional>

#include "train/snapshots.hpp"

namespace learner::train {

// Lowers the learning rate, or ends the run, when snapshot_best's output has stopped improving.
class Patience : public SolverObserver {
 public:
  Patience(Solver& solver, Snapshots& snapshots);

  void before_tests() override { before_tests_ = state_; }
  void test_ended(std::size_t net, const engine::Scores& scores) override;
  void enqueuing(NextStep& /*step*/) override { before_tests_.reset(); }
  void save(wire::RunPosition& position) override;

 private:
  Solver& solver_;
  const caffe::SolverParameter& param_ = solver_.param();
  const std::optional<BestOutput> watched_;
  wire::RunPosition::Patience state_;
  // A resumed run repeats its iteration's tests, so a snapshot holds the state before them.
  std::optional<wire::RunPosition::Patience> before_tests_;
};

}  // namespace learner::train
