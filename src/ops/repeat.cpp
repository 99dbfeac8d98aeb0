#include "ops/repeat.hpp"

#include <glog/logging.h>

#include "graph/backward.hpp"

namespace learner::ops {

TensorId repeat(Graph& graph, TensorId x, const Repeats& repeats, Shape shape, Layout layout) {
  const TensorId y = graph.add_tensor(std::move(shape), layout);
  CHECK_EQ(graph[x].count(), repeats.outer * repeats.inner);
  CHECK_EQ(graph[y].count(), graph[x].count() * repeats.times);
  graph.emit(Repeat(repeats), {x}, {y});
  return y;
}

TensorId sum_repeats(Graph& graph, TensorId x, const Repeats& repeats, Shape shape, Layout layout) {
  const TensorId y = graph.add_tensor(std::move(shape), layout);
  CHECK_EQ(graph[y].count(), repeats.outer * repeats.inner);
  CHECK_EQ(graph[x].count(), graph[y].count() * repeats.times);
  graph.emit(SumRepeats(repeats), {x}, {y});
  return y;
}

OpTraits Repeat::traits() const {
  return {.name = "Repeat", .differentiable = true, .narrow = {{0}, {0}}};
}

OpTraits SumRepeats::traits() const {
  return {.name = "SumRepeats", .differentiable = true, .narrow = {.inputs = {0}}};
}

void Repeat::differentiate(Backward& backward) const {
  const Tensor& x = backward.graph[backward.input(0)];
  backward.contribute(0,
                      sum_repeats(backward.graph, backward.gradient(0), form, x.shape, x.layout));
}

void SumRepeats::differentiate(Backward& backward) const {
  const Tensor& x = backward.graph[backward.input(0)];
  backward.contribute(0, repeat(backward.graph, backward.gradient(0), form, x.shape, x.layout));
}

}  // namespace learner::ops
