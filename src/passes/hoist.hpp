#pragma once

#include "graph/graph.hpp"

namespace learner {

// The start of the weights region: first what learns, and then the rest of what a step changes.
struct ChangingWeights {
  std::size_t learned_bytes = 0, bytes = 0;
};

struct Hoisted {
  std::vector<Node> nodes;  // To run before the first step, and when others change the weights.
  // The learned weights in bf16, which the update must keep current. None if nothing reads it.
  TensorId narrow_copy = TensorId::none;
};

// Takes out of a pass what depends only on weights that steps leave alone, and the conversions of
// the learned weights to bf16. Their results move to the derived region.
Hoisted hoist_from_passes(Graph& graph, const ChangingWeights& changing);

}  // namespace learner
