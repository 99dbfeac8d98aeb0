#pragma once

#include <deque>
#include <optional>

#include "train/solver.hpp"

namespace learner::train {

// A test of all records also counts the classes of a net that classifies images.
engine::Tallies tallies_of_test(const caffe::SolverParameter& param, const caffe::NetSpec& net);

// Runs the solver's test nets at their intervals, on the average of the weights if one is kept.
class Tests : public SolverObserver {
 public:
  explicit Tests(Solver& solver);

  engine::Net& net(std::size_t index) { return evaluators_[index].net(); }

  void before_step() override;
  void enqueuing(NextStep& /*step*/) override { before_tests_.reset(); }
  void save(wire::RunPosition& position) override;
  void conclude() override;

 private:
  bool is_due() const { return solver_.is_due(param_.test_interval(), param_.test_epochs()); }
  void run();
  engine::Scores evaluate(engine::Evaluator& evaluator);
  wire::RunPosition gather_position();

  Solver& solver_;
  const caffe::SolverParameter& param_ = solver_.param();
  std::deque<engine::Evaluator> evaluators_;
  // A resumed run repeats its iteration's tests, so a snapshot holds the position before them.
  std::optional<wire::RunPosition> before_tests_;
};

// Writes the files of HDF5Output layers: a test net's after each test, and the training net's last
// batch at the end.
class OutputFiles : public SolverObserver {
 public:
  explicit OutputFiles(Solver& solver);

  void step_ended(const EndedStep& step) override { last_batch_ = step.result.recordings; }
  void test_ended(std::size_t net, const engine::Scores& scores) override;
  void steps_ended() override;

 private:
  distributed::World& world_;
  const engine::Model& model_;
  backend::Recordings last_batch_;
};

}  // namespace learner::train
