#include "ops/total.hpp"

#include "graph/backward.hpp"
#include "ops/view.hpp"

namespace learner::ops {

TensorId total(Graph& graph, TensorId x) {
  if (graph[x].count() == 1) return view(graph, x, {});
  const TensorId y = graph.add_tensor({});
  graph.emit(Total(graph[x].count()), {x}, {y});
  return y;
}

OpTraits Total::traits() const {
  return {.name = "Total",
          .differentiable = true,
          .scratch_bytes = full_reduction_scratch(count, Functor::kSums)};
}

OpTraits Broadcast::traits() const { return {.name = "Broadcast"}; }

void Total::differentiate(Backward& backward) const {
  const TensorId dx = backward.graph.add_like(backward.input(0));
  backward.graph.emit(Broadcast(count), {backward.gradient(0)}, {dx});
  backward.contribute(0, dx);
}

}  // namespace learner::ops
