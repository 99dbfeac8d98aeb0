#pragma once

#include <functional>

#include "compiler/graph/graph.hpp"
#include "compiler/passes/target.hpp"

namespace learner::compiler {

// What a training pass may take.
struct ArenaRoom {
  Index arena_bytes;
  Index host_bytes = 0;  // For offloading.
  Index least_offloaded_bytes = 0;
};

// The size of a graph's arena once it is placed.
using MeasureArena = std::function<Index(const Graph&)>;

// Has backward recompute what forward would keep for it, the cheapest first, and where that is not
// enough fetch it from the host, until the arena fits its room. The results keep their bits. If
// the room is too small, it gives the graph with the smallest arena that it found.
Graph fit_arena(Graph graph, const Target& target, const ArenaRoom& room,
                const MeasureArena& measure);

}  // namespace learner::compiler
