#pragma once

#include "graph/graph.hpp"

namespace learner {

// Where a Deposit would only copy a tensor that nothing else reads, has the tensor's producer write
// to the destination instead. Without iter_size, no gradient is copied.
void elide_deposits(Graph& graph);

}  // namespace learner
