#pragma once

#include "graph/graph.hpp"
#include "passes/spread.hpp"
#include "passes/target.hpp"

namespace learner {

// What makes several ranks compute the step of one rank with all their samples.

// Before all other passes: replaces each OverRanks that needs no other rank. With shared statistics
// it also weighs the running sums, as if one rank took all of BatchNorm's groups in turn.
void scale_for_ranks(Graph& graph, const Spread& spread);

// In a differentiated graph: sums the other OverRanks, and with shared statistics has each
// BatchNorm work on the samples of all ranks in its group.
void join_ranks(Graph& graph, const Spread& spread, const Target& target);

}  // namespace learner
