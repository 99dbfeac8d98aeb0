#include "ops/largest.hpp"

#include "graph/graph.hpp"
#include "ops/transpose.hpp"

namespace learner::ops {

Largest largest(Graph& graph, TensorId x, std::size_t axis, Index count) {
  Shape shape = graph[x].shape;
  const FindLargest::Form form{element_count(shape, 0, axis), shape[axis],
                               element_count(shape, axis + 1, shape.size()), count};
  shape[axis] = count;
  const Largest result{graph.add_tensor(shape), graph.add_tensor(shape)};
  graph.emit(FindLargest(form), {to_layout(graph, x, Layout::plain)},
             {result.positions, result.values});
  return result;
}

OpTraits FindLargest::traits() const { return {.name = "FindLargest", .first_optional_output = 0}; }

}  // namespace learner::ops
