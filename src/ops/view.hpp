#pragma once

#include "graph/graph.hpp"

namespace learner::ops {

// The same memory under another shape and layout.
TensorId view(Graph& graph, TensorId x, Shape shape, Layout layout = Layout::plain);

// The same values, with a gradient of their own that is then added to x's.
TensorId branch(Graph& graph, TensorId x);

// The same values, through which no gradient flows.
TensorId stop_gradient(Graph& graph, TensorId x);

}  // namespace learner::ops
