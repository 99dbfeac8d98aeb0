#pragma once

#include <functional>

#include "compiler/graph/graph.hpp"
#include "compiler/passes/target.hpp"

namespace learner::compiler {

// The memory that a training pass may use.
struct ArenaRoom {
  Index arena_bytes;
  Index host_bytes = 0;  // For offloading.
  Index least_offloaded_bytes = 0;
};

// The size of a graph's arena once it is placed.
using MeasureArena = std::function<Index(const Graph&)>;

// Makes the arena fit into `room`. It uses activation checkpointing, starting with the activations
// that are cheapest to recompute, and then offloading if that is not enough. The results stay
// bit-identical. If nothing fits, it returns the graph with the smallest arena that it found.
Graph fit_arena(Graph graph, const Target& target, const ArenaRoom& room,
                const MeasureArena& measure);

}  // namespace learner::compiler
