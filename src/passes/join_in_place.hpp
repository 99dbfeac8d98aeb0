#pragma once

#include "graph/graph.hpp"

namespace learner {

// Puts each part of a Concat, and of its gradient, inside the joined tensor, so that nothing copies
// it. That needs all the ops that touch the part to take rows with a stride.
void join_in_place(Graph& graph);

}  // namespace learner
