#pragma once

#include "graph/graph.hpp"

namespace learner {

// A weight that is used many times, as at each step of an LSTM, has a sum of thin products as its
// gradient. This makes that one product of their factors, stacked.
void stack_products(Graph& graph);

}  // namespace learner
