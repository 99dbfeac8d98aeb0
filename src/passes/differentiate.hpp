#pragma once

#include <functional>
#include <vector>

#include "graph/graph.hpp"

namespace learner {

// Called with a tensor's index in its list, and its gradient.
using GradientReady = std::function<void(std::size_t, TensorId)>;

// Appends the ops for the gradients of the graph's objective. `ready` is called as soon as a
// variable's gradient is complete, so that what it emits runs early; it is not called for a
// variable on which the objective does not depend. `seen` is the same for those of the `watched`
// tensors whose gradients the variables need.
void differentiate(Graph& graph, const std::vector<TensorId>& variables, const GradientReady& ready,
                   const std::vector<TensorId>& watched, const GradientReady& seen);

}  // namespace learner
