#include "ops/transpose.hpp"

#include "graph/backward.hpp"
#include "ops/view.hpp"

namespace learner::ops {

OpTraits Transpose::traits() const {
  return {.name = "Transpose", .differentiable = true, .narrow = {{0}, {0}}};
}

void Transpose::differentiate(Backward& backward) const {
  const Layout layout = backward.graph[backward.input(0)].layout;
  backward.contribute(0, to_layout(backward.graph, backward.gradient(0), layout));
}

TensorId to_layout(Graph& graph, TensorId x, Layout layout) {
  const Shape& shape = graph[x].shape;
  const ChannelSplit split(shape);
  if (graph[x].layout == layout || split.layouts_agree()) return view(graph, x, shape, layout);
  const TensorId y = graph.add_tensor(shape, layout);
  graph.emit(layout == Layout::plain ? Transpose(split.outer, split.inner, split.channels)
                                     : Transpose(split.outer, split.channels, split.inner),
             {x}, {y});
  return y;
}

TensorId reshape(Graph& graph, TensorId x, Shape shape) {
  if (graph[x].shape == shape) return x;
  return view(graph, to_layout(graph, x, Layout::plain), std::move(shape));
}

TensorId axes_as_channels(Graph& graph, TensorId x, std::size_t first, std::size_t last) {
  const Shape& shape = graph[x].shape;
  if (first != 1 || last != 2) {
    x = reshape(graph, x,
                {element_count(shape, 0, first), element_count(shape, first, last),
                 element_count(shape, last, shape.size())});
  }
  // Without a view in between, a chain of such ops on a matrix can still be fused.
  if (ChannelSplit(graph[x].shape).layouts_agree()) return x;
  return to_layout(graph, x, Layout::channels_last);
}

}  // namespace learner::ops
