#pragma once

#include "graph/graph.hpp"

namespace learner::ops {

// The same memory under another shape and layout.
TensorId view(Graph& graph, TensorId x, Shape shape, Layout layout = Layout::plain);

// The same values, through which no gradient flows.
TensorId stop_gradient(Graph& graph, TensorId x);

}  // namespace learner::ops
