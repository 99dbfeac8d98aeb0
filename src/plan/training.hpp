#pragma once

// The parts of a training step that no layer emits.

#include "ops/update.hpp"
#include "plan/program.hpp"
#include "plan/state_layout.hpp"

namespace learner {

struct Training {
  ops::UpdateRule rule = {};
  Spread spread = {};
  int passes = 1;  // iter_size
};

// Lays the report out from `begin`, and emits the ops that fill it.
ReportLayout emit_report(Graph& graph, std::size_t begin, int passes, int slices);

// Emits backward, and deposits gradients and batch statistics in the exchange region.
void emit_gradients(Graph& graph, const StateLayout& state, int passes, ReportLayout& report);

}  // namespace learner
