#pragma once

#include "graph/graph.hpp"

namespace learner {

// Where two gradients meet above an Affine, has its first backward pass add them.
void fuse_gradient_sums(Graph& graph);

// Has each Affine with a ReLU keep one bit a value for backward, which then reads no y, and stores
// the gradient before the ReLU only if a residual path needs it.
void store_relu_signs(Graph& graph);

}  // namespace learner
