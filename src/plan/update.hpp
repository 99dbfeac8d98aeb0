#pragma once

#include "plan/training.hpp"

namespace learner {

// Emits the ops that turn the exchange region into new weights, history and running sums.
void emit_update(Graph& graph, const ParameterTable& table, const StateLayout& state,
                 const ReportLayout& report, const Training& training, TensorId narrow_copy);

}  // namespace learner
