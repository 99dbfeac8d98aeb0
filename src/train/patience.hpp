#pragma once

#include <optional>

#include "train/solver.hpp"

namespace learner::train {

// The test output that snapshot_best names, in the first test net that has it.
struct BestOutput {
  std::size_t test_net;
  std::size_t output;
  bool is_higher_better;
};

// Throws if the solver names one that no test will give.
std::optional<BestOutput> find_best_output(const caffe::SolverSpec& solver,
                                           const engine::Model& model);

// Lowers the learning rate, or ends the run, when that output has stopped improving.
class Patience : public SolverObserver {
 public:
  explicit Patience(Solver& solver);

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
