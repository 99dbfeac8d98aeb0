#pragma once

#include "graph/graph.hpp"

namespace learner {

// Bytes of the exchange region that are summed over the ranks, and that no bucket divides.
struct Summand {
  std::size_t begin, end;
  bool rounds_between_hosts;
};

// Joins neighbouring summands into buckets, and has each summed on the communication stream as soon
// as its last value is written. They come in ascending order. Unless the exchange `overlaps`
// compute, the buckets are as large as is ample.
void exchange_in_buckets(Graph& graph, const std::vector<Summand>& summands, bool overlaps);

}  // namespace learner
