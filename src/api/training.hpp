#pragma once

#include "api/loaded_model.hpp"
#include "monitor/run_record.hpp"
#include "train/snapshots.hpp"

namespace learner::api {

// A solver whose caller may set its inputs and parameters between steps.
class Training : Immovable {
 public:
  Training(std::shared_ptr<Context::Implementation> context, caffe::SolverSpec spec,
           train::SolverOptions options);

  // Gives the solver the observers of `learner train`. Only one run at a time can be recorded under
  // a prefix.
  void open(bool is_recorded = true);
  bool is_open() const { return solver.find<train::Snapshots>() != nullptr; }

  // All ranks call these before the solver works. The second returns whether they have the same
  // parameters.
  void check_same_shapes();
  bool note_callers_parameters();
  // Any later change is the caller's.
  void note_own_parameters() { version_ = solver.replica().state.version(); }

  // Returns when the snapshot is on the disk.
  void snapshot();

  const std::shared_ptr<Context::Implementation> context;
  const train::SolverOptions options;
  train::Solver solver;

 private:
  std::uint64_t version_ = solver.replica().state.version();
};

LoadedModel model_of(const std::shared_ptr<Training>& training);

}  // namespace learner::api
