#include "ops/matmul.hpp"

#include <glog/logging.h>

#include "graph/backward.hpp"

namespace learner::ops {

TensorId matmul(Graph& graph, TensorId a, bool a_transposed, TensorId b, bool b_transposed) {
  const Shape& a_shape = graph[a].shape;
  const Shape& b_shape = graph[b].shape;
  const MatMul::Form form{.rows = a_shape.at(a_transposed ? 1 : 0),
                          .columns = b_shape.at(b_transposed ? 0 : 1),
                          .depth = a_shape.at(a_transposed ? 0 : 1),
                          .a_transposed = a_transposed,
                          .b_transposed = b_transposed};
  CHECK_EQ(form.depth, b_shape.at(b_transposed ? 1 : 0));
  const TensorId y = graph.add_tensor({form.rows, form.columns});
  graph.emit(MatMul(form), {a, b}, {y});
  return y;
}

OpTraits MatMul::traits() const {
  return {.name = "MatMul",
          .differentiable = true,
          .flops = 2.0 * form.rows * form.columns * form.depth,
          .narrow = {{0, 1}, {0}}};
}

void MatMul::differentiate(Backward& backward) const {
  Graph& graph = backward.graph;
  const TensorId a = backward.input(0);
  const TensorId b = backward.input(1);
  const TensorId dy = backward.gradient(0);
  // b is usually the weight; its gradient comes first so that its exchange starts sooner.
  backward.contribute(1, form.b_transposed ? matmul(graph, dy, true, a, form.a_transposed)
                                           : matmul(graph, a, !form.a_transposed, dy, false));
  backward.contribute(0, form.a_transposed ? matmul(graph, b, form.b_transposed, dy, true)
                                           : matmul(graph, dy, false, b, !form.b_transposed));
}

}  // namespace learner::ops
