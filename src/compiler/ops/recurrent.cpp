#include "compiler/ops/recurrent.hpp"

#include "compiler/graph/graph.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/loss_terms.hpp"

namespace learner::compiler::ops {

OpTraits Accumulate::traits() const { return {.name = "Accumulate"}; }

RecurrentState::RecurrentState(Graph& graph, Shape shape) : graph_(graph) {
  const Index count = element_count(shape);
  address_ = graph.reserve_derived(count * sizeof(float));
  graph.recurrent_state.push_back({address_.offset, count});
  // A copy, because backward reads it after the next values have overwritten it.
  received_ = view(graph, in_fp32(graph, graph.add_range(address_, count)), std::move(shape));
}

void RecurrentState::pass_on(TensorId values) const {
  const Index count = graph_[values].count();
  graph_.emit(Accumulate({.count = count, .restarts = false}), {values, graph_.pass_values},
              {graph_.add_range(address_, count)});
}

LstmState lstm_cell(Graph& graph, TensorId gates, TensorId cell, TensorId goes_on) {
  const LstmState next{graph.add_like(cell), graph.add_like(cell)};
  graph.emit(LstmCell(graph[cell].shape[0], graph[cell].shape[1]), {gates, cell, goes_on},
             {next.hidden, next.cell});
  return next;
}

OpTraits LstmCell::traits() const { return {.name = "LstmCell", .differentiable = true}; }

OpTraits LstmCellGradient::traits() const { return {.name = "LstmCellGradient"}; }

void LstmCell::differentiate(Backward& backward) const {
  Graph& graph = backward.graph;
  const TensorId of_gates = graph.add_like(backward.input(0));
  const TensorId of_cell = graph.add_like(backward.input(1));
  graph.emit(LstmCellGradient(rows, width),
             {backward.input(0), backward.input(1), backward.input(2), backward.gradient(0),
              backward.gradient(1)},
             {of_gates, of_cell});
  backward.contribute(0, of_gates);
  backward.contribute(1, of_cell);
}

}  // namespace learner::compiler::ops
