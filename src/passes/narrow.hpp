#pragma once

#include "graph/graph.hpp"
#include "passes/target.hpp"

namespace learner {

// Gives every convolution and matrix product factors in bf16, and stores in bf16 the activations
// and gradients that lead to them or come from them, wherever all their ops allow it. Weights,
// their gradients, statistics and losses stay in fp32; where a product meets one, it is converted.
void narrow_to_bf16(Graph& graph, const Target& target);

}  // namespace learner
