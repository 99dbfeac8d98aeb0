#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace learner {

// Sums the exchange region over the ranks, in buckets, each as soon as its last value is written.
// `cuts` are the ascending offsets at which a bucket may end; the last one always ends one.
void exchange_in_buckets(Graph& graph, const std::vector<std::size_t>& cuts);

}  // namespace learner
