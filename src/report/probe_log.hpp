#pragma once

#include <optional>
#include <string>

#include "graph/graph.hpp"
#include "runtime/report.hpp"

namespace learner {

// debug_info's lines, in Caffe's shape: the forward pass, and then backward.
void log_probes(const Graph& graph, const std::vector<Magnitudes>& found);

}  // namespace learner
