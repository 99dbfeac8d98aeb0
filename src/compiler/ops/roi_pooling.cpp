#include "compiler/ops/roi_pooling.hpp"

#include "base/error.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::compiler::ops {

TensorId roi_pool(Graph& graph, TensorId x, TensorId rois, Index rows, Index columns, float scale) {
  constexpr Index kMostPixels = Index{1} << 24;  // A float holds each pixel's number.
  const Shape& shape = graph[x].shape;
  if (shape[2] * shape[3] > kMostPixels)
    fail("its images of {}x{} are above the limit of {} pixels", shape[2], shape[3], kMostPixels);
  const Index count = graph[rois].count() / RoiGeometry::kRoiValues;
  const TensorId y = graph.add_tensor({count, shape[1], rows, columns}, Layout::channels_last);
  const auto small = [](Index size) { return static_cast<int>(size); };
  graph.emit(RoiPool({small(shape[0]), small(shape[2]), small(shape[3]), small(count), small(rows),
                      small(columns), shape[1], scale}),
             {to_layout(graph, x, Layout::channels_last),
              stop_gradient(graph, to_layout(graph, rois, Layout::plain))},
             {y, graph.add_like(y)});
  graph[y].samples = kMixedSamples;
  return y;
}

OpTraits RoiPool::traits() const {
  return {.name = "RoiPool",
          .differentiable = true,
          .first_optional_output = 1,
          .scratch_bytes = g.rois * sizeof(RoiGeometry::Region),
          .narrow_operands = {{0}, {0}}};
}

void RoiPool::differentiate(Backward& backward) const {
  const TensorId dx = backward.graph.add_like(backward.input(0));
  backward.graph.emit(RoiPoolGradient(g),
                      {backward.gradient(0), backward.input(1), backward.output(1)}, {dx});
  backward.contribute(0, dx);
}

OpTraits RoiPoolGradient::traits() const {
  return {.name = "RoiPoolGradient",
          .scratch_bytes = g.rois * sizeof(RoiGeometry::Region),
          .narrow_operands = {{0}, {0}}};
}

}  // namespace learner::compiler::ops
