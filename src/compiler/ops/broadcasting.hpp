#pragma once

// NumPy's broadcasting, and its reverse, in terms of other ops. An image stays channels-last.

#include "compiler/graph/graph.hpp"

namespace learner::compiler::ops {

// The shape that both can be repeated to. It throws if there is none.
Shape common_shape(const Shape& a, const Shape& b);

// Repeats x to a shape that is common to both.
TensorId expand(Graph& graph, TensorId x, const Shape& shape, Layout layout = Layout::plain);

TensorId broadcast_add(Graph& graph, TensorId a, TensorId b);
TensorId broadcast_multiply(Graph& graph, TensorId a, TensorId b);

// `factor` times the sum over the axes [first, last), which the result keeps with size 1.
TensorId sum_axes(Graph& graph, TensorId x, std::size_t first, std::size_t last, float factor);

}  // namespace learner::compiler::ops
