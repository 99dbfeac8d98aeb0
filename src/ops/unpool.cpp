#include "ops/unpool.hpp"

#include "graph/backward.hpp"
#include "ops/transpose.hpp"
#include "ops/view.hpp"

namespace learner::ops {

TensorId unpool(Graph& graph, TensorId x, const CheckedLabels& places, const Shape& sides) {
  const ChannelSplit split(graph[x].shape);
  Shape shape{split.outer, split.channels};
  shape.insert(shape.end(), sides.begin(), sides.end());
  const std::vector<TensorId> inputs{to_layout(graph, x, Layout::channels_last),
                                     stop_gradient(graph, places.labels)};
  const TensorId y = graph.add_tensor(std::move(shape), Layout::channels_last);
  graph.emit(Unpool({places.rule, split.outer, split.channels, split.inner}), inputs, {y});
  return y;
}

OpTraits Unpool::traits() const { return {.name = "Unpool", .differentiable = true}; }

OpTraits UnpoolGradient::traits() const { return {.name = "UnpoolGradient"}; }

void Unpool::differentiate(Backward& backward) const {
  const TensorId dx = backward.graph.add_like(backward.input(0));
  backward.graph.emit(UnpoolGradient(form), {backward.gradient(0), backward.input(1)}, {dx});
  backward.contribute(0, dx);
}

}  // namespace learner::ops
