#include "ops/softmax.hpp"

#include "graph/backward.hpp"

namespace learner::ops {

TensorId softmax(Graph& graph, TensorId x) {
  const Index classes = ChannelSplit(graph[x].shape).channels;
  return graph.apply(Softmax(graph[x].count() / classes, classes), {x});
}

OpTraits Softmax::traits() const {
  return {.name = "Softmax", .differentiable = true, .overwrites = {0}};
}

OpTraits SoftmaxGradient::traits() const { return {.name = "SoftmaxGradient", .overwrites = {0}}; }

void Softmax::differentiate(Backward& backward) const {
  backward.contribute(0, backward.graph.apply(SoftmaxGradient(rows, classes),
                                              {backward.gradient(0), backward.output(0)}));
}

}  // namespace learner::ops
