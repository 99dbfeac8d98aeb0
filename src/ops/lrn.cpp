#include "ops/lrn.hpp"

#include "graph/backward.hpp"
#include "ops/transpose.hpp"

namespace learner::ops {

TensorId lrn_across_channels(Graph& graph, TensorId x, LrnForm form) {
  x = to_layout(graph, x, Layout::channels_last);
  form.channels = graph[x].shape[1];
  form.rows = graph[x].count() / form.channels;
  return graph.apply(Lrn(form), {x});
}

OpTraits Lrn::traits() const {
  return {.name = "Lrn", .differentiable = true, .narrow = {{0}, {0}}};
}

OpTraits LrnGradient::traits() const {
  return {.name = "LrnGradient",
          .overwrites = {0},
          .scratch_bytes = form.rows * form.channels * sizeof(float),
          .narrow = {{0, 1}, {0}}};
}

void Lrn::differentiate(Backward& backward) const {
  backward.contribute(
      0, backward.graph.apply(LrnGradient(form), {backward.gradient(0), backward.input(0)}));
}

}  // namespace learner::ops
