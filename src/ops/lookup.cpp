#include "ops/lookup.hpp"

#include "graph/backward.hpp"
#include "ops/view.hpp"

namespace learner::ops {

TensorId look_up(Graph& graph, TensorId table, const CheckedLabels& labels) {
  Shape shape = graph[table].shape;
  shape[0] = labels.rule.rows;
  const TensorId y = graph.add_tensor(std::move(shape), graph[table].layout);
  graph.emit(LookUp(labels.rule, graph[y].count() / labels.rule.rows),
             {table, stop_gradient(graph, labels.labels)}, {y});
  return y;
}

TensorId one_hot(Graph& graph, const CheckedLabels& labels) {
  const TensorId y = graph.add_tensor({labels.rule.rows, labels.rule.classes});
  graph.emit(OneHot(labels.rule), {labels.labels}, {y});
  return y;
}

OpTraits LookUp::traits() const { return {.name = "LookUp", .differentiable = true}; }

OpTraits LookUpGradient::traits() const { return {.name = "LookUpGradient"}; }

OpTraits OneHot::traits() const { return {.name = "OneHot"}; }

void LookUp::differentiate(Backward& backward) const {
  const TensorId gradient = backward.graph.add_like(backward.input(0));
  backward.graph.emit(LookUpGradient(rule, width), {backward.gradient(0), backward.input(1)},
                      {gradient});
  backward.contribute(0, gradient);
}

}  // namespace learner::ops
