#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace learner {

// Where the parameters lie in the weights region: those that learn, in the order in which backward
// finishes them; then the running sums; then the frozen ones. A parameter's history, and its
// gradient or deposit, have the same offset in their own regions.
struct StateLayout {
  // Without a training graph, every parameter is frozen.
  StateLayout(const ParameterTable& table, const Graph* training, int histories = 1);
  StateLayout() = default;

  bool learns(ParameterId id) const { return offsets[id] < learned_end; }

  // The history region has each history in turn, and then one float for each blob that learns.
  std::size_t cosines_offset() const { return histories * learned_end; }
  std::size_t history_bytes() const { return cosines_offset() + learned.size() * sizeof(float); }

  int histories = 1;

  std::vector<std::size_t> offsets;
  std::vector<ParameterId> learned;  // In the order of their offsets.
  std::size_t learned_end = 0;
  std::size_t sums_end = 0;
  std::size_t bytes = 0;
};

std::size_t padded_bytes(const Parameter& parameter);

constexpr Index floats_in(std::size_t bytes) { return static_cast<Index>(bytes / sizeof(float)); }

}  // namespace learner
