#include "compiler/ops/layer_norm.hpp"

#include "compiler/graph/graph.hpp"

namespace learner::compiler::ops {

TensorId layer_norm(Graph& graph, TensorId x, TensorId scale, TensorId shift, float epsilon) {
  const Index channels = ChannelSplit(graph[x].shape).channels;
  const Index rows = graph[x].count() / channels;
  const TensorId y = graph.add_like(x);
  graph.emit(LayerNorm(rows, channels, epsilon), {x, scale, shift},
             {y, graph.add_tensor({rows, sizeof(RowMoments) / sizeof(float)})});
  return y;
}

OpTraits LayerNorm::traits() const {
  return {.name = "LayerNorm",
          .differentiable = true,
          .overwrites = {kX},
          .first_optional_output = 1,
          .narrow_operands = {{kX}, {0}},
          .by_rows = {rows, {{kX}, {0, 1}}}};
}

OpTraits LayerNormGradient::traits() const {
  return {.name = "LayerNormGradient",
          .overwrites = {kDy, kX, kAddend},
          .narrow_operands = {{kDy, kX, kAddend}, {0}},
          .by_rows = {rows, {{kDy, kX, kMoments, kAddend}, {0}}}};
}

OpTraits LayerNormSums::traits() const {
  return {.name = "LayerNormSums",
          .first_optional_output = 0,
          .scratch_bytes = column_reduction_scratch(rows, channels, Functor::kSums),
          .narrow_operands = {.inputs = {0, 1}},
          .by_rows = {rows, {.inputs = {0, 1, 2}}, true}};
}

void LayerNorm::differentiate(Backward& backward) const {
  Graph& graph = backward.graph;
  const TensorId dy = backward.gradient(0);
  const TensorId x = backward.input(kX);
  const TensorId moments = backward.output(1);
  const TensorId scale = backward.input(kScale);
  if (scale != TensorId::none) {
    const std::vector sums{graph.add_like(scale), graph.add_like(backward.input(kShift))};
    graph.emit(LayerNormSums(rows, channels), {dy, x, moments}, sums);
    backward.contribute(kScale, sums[0]);
    backward.contribute(kShift, sums[1]);
  }
  backward.contribute(
      kX, graph.apply(LayerNormGradient(rows, channels), {dy, x, moments, scale, TensorId::none}));
}

}  // namespace learner::compiler::ops
