#include "ops/lrn.hpp"

#include "graph/backward.hpp"
#include "ops/transpose.hpp"

namespace learner::ops {

TensorId lrn_across_channels(Graph& graph, TensorId x, LrnForm form) {
  x = to_layout(graph, x, Layout::channels_last);
  form.channels = graph[x].shape[1];
  form.rows = graph[x].count() / form.channels;
  const TensorId y = graph.add_like(x);
  graph.emit(Lrn(form), {x}, {y, graph.add_like(x)});
  return y;
}

OpTraits Lrn::traits() const {
  return {.name = "Lrn", .differentiable = true, .first_optional_output = 1, .narrow = {{0}, {0}}};
}

OpTraits LrnGradient::traits() const {
  return {.name = "LrnGradient",
          .overwrites = {0, 3},
          .scratch_bytes = form.rows * form.channels * sizeof(float),
          .narrow = {{0, 1, 2}, {0}}};
}

void Lrn::differentiate(Backward& backward) const {
  backward.contribute(
      0, backward.graph.apply(LrnGradient(form), {backward.gradient(0), backward.input(0),
                                                  backward.output(0), backward.output(1)}));
}

}  // namespace learner::ops
