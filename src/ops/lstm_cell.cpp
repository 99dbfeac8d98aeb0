#include "ops/lstm_cell.hpp"

#include "graph/backward.hpp"

namespace learner::ops {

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

}  // namespace learner::ops
