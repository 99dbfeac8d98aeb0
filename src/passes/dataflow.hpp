#pragma once

#include <cstdint>
#include <vector>

#include <memory_resource>
#include "graph/graph.hpp"
#include "passes/target.hpp"

namespace learner {

// A training pass as the memory pass sees it: which tasks write and read which pieces of the arena.
struct Dataflow {
  using Id = std::uint32_t;
  using Ids = std::pmr::vector<Id>;

  // An arena tensor that has memory of its own.
  struct Value {
    TensorId tensor;
    Index bytes;
    Ids writers;  // Several if they each write some of its columns.
    Id last_forward_use = 0;
    bool is_read_backward = false;
    // Whether its writers give the same bits when they run again in backward.
    bool is_repeatable = true;
    double seconds = 0;  // Of its writers.
  };
  // A node, at the same position.
  struct Task {
    Ids reads, writes;
    Ids replaceable;  // The reads whose memory the first write may take over.
    Index scratch_bytes;
    double seconds;
  };

  // The graph has no views.
  Dataflow(const Graph& graph, const Target& target);

  bool is_forward(const Value& value) const { return value.writers.back() < turn; }

  // The search walks the short lists thousands of times, so they lie one after another.
  std::pmr::monotonic_buffer_resource lists;
  std::vector<Value> values;
  std::vector<Task> tasks;
  std::vector<Id> value_of;  // For each tensor in the arena, its own or that of its whole.
  Id turn = 0;               // The first task of backward.
};

}  // namespace learner
