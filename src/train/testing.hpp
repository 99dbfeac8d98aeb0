#pragma once

#include <optional>

#include "caffe/format/solver_spec.hpp"
#include "engine/model.hpp"

namespace learner {

// The test output that snapshot_best names.
struct BestOutput {
  std::size_t test_net;
  std::size_t output;
  bool is_higher_better;
};

// In the first test net that has it. Throws if the solver names one that no test will give.
std::optional<BestOutput> find_best_output(const SolverSpec& solver, const Model& model);

}  // namespace learner
