#include "ops/dropout.hpp"

#include "graph/backward.hpp"

namespace learner::ops {

TensorId dropout(Graph& graph, TensorId x, float ratio, std::uint64_t layer_key) {
  const Index count = graph[x].count();
  const ChannelSplit split(graph[x].shape);
  const Index inner = graph[x].layout == Layout::channels_last ? split.inner : 1;
  const Index channels = count / split.outer / inner;
  const Dropout::Form form{.random = SampleRandom(layer_key, count, graph.batch),
                           .ratio = ratio,
                           .rows = count / channels,
                           .channels = channels,
                           .inner = inner};
  return graph.apply(Dropout(form), {x, graph.pass_values});
}

OpTraits Dropout::traits() const {
  return {.name = "Dropout", .differentiable = true, .overwrites = {0}, .narrow = {{0}, {0}}};
}

void Dropout::differentiate(Backward& backward) const {
  backward.contribute(0, backward.graph.apply(*this, {backward.gradient(0), backward.input(1)}));
}

}  // namespace learner::ops
