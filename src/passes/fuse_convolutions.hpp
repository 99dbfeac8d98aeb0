#pragma once

#include "graph/graph.hpp"

namespace learner {

// Moves a BatchNorm with stored statistics, and a Scale, into the filters and the bias of the
// convolution before them. The ops that do it have no gradient, so it is for nets that do not
// learn.
void fold_batch_norms(Graph& graph);

// Has a convolution add the bias that follows it, and apply the ReLU after that.
void fuse_convolution_epilogues(Graph& graph);

}  // namespace learner
