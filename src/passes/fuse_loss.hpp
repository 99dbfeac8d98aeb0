#pragma once

#include "graph/graph.hpp"

namespace learner {

// Makes a SoftmaxLoss of each CrossEntropy whose probabilities nothing else reads. Pruning then
// drops their Softmax.
void fuse_softmax_losses(Graph& graph);

}  // namespace learner
