#pragma once

#include "graph/graph.hpp"

namespace learner {

// Removes the nodes and optional outputs that lead to no write outside the arena.
void prune(Graph& graph);

}  // namespace learner
