#pragma once

#include "passes/timeline.hpp"

namespace learner {

// The graph of `flow` with the repeats and the copies of a timeline that was played with `fates`.
Graph follow_timeline(Graph graph, const Dataflow& flow, const std::vector<Fate>& fates,
                      const Timeline& timeline);

}  // namespace learner
