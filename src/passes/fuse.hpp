#pragma once

#include "graph/graph.hpp"

namespace learner {

// Merges each chain of normalise, scale, shift, add and ReLU, or any part of one, into one Affine.
// That covers BatchNorm + Scale + Eltwise + ReLU, and a bias with its ReLU.
void fuse_affine_chains(Graph& graph);

}  // namespace learner
