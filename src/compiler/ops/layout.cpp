#include "compiler/ops/layout.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <numeric>

#include "compiler/graph/graph.hpp"

namespace learner::compiler::ops {
namespace {

struct View : Op {
  explicit View(bool passes_gradient) : passes_gradient(passes_gradient) {}

  OpTraits traits() const override {
    return {.name = "View", .differentiable = passes_gradient, .is_view = true};
  }

  void differentiate(Backward& backward) const override {
    const Tensor& x = backward.graph[backward.input(0)];
    backward.contribute(0, view(backward.graph, backward.gradient(0), x.shape, x.layout));
  }

  bool passes_gradient;
};

TensorId swap_axes(Graph& graph, TensorId x, const SwapAxes::Params& params) {
  const auto [outer, first, second, inner] = params;
  if (first == 1 || second == 1) return x;
  x = view(graph, x, {outer, first, second, inner});
  const TensorId y = graph.add_tensor({outer, second, first, inner});
  graph.emit(SwapAxes(params), {x}, {y});
  const Samples& samples = graph[x].samples;
  graph[y].samples =
      samples.axis_in(graph[x].shape) == 3 ? samples : samples.transposed(outer, first, second);
  return y;
}

}  // namespace

TensorId view(Graph& graph, TensorId x, Shape shape, Layout layout) {
  if (graph[x].shape == shape && graph[x].layout == layout) return x;
  CHECK_EQ(graph[x].count(), element_count(shape));
  const TensorId y = graph.add_tensor(std::move(shape), layout, graph[x].type);
  graph.emit(View(true), {x}, {y});
  return y;
}

TensorId branch(Graph& graph, TensorId x) { return graph.apply(View(true), {x}); }

TensorId stop_gradient(Graph& graph, TensorId x) { return graph.apply(View(false), {x}); }

OpTraits Transpose::traits() const {
  return {.name = "Transpose",
          .differentiable = true,
          .narrow_operands = {{0}, {0}},
          .by_rows = {matrices, {{0}, {0}}}};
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
  const Index rows = layout == Layout::plain ? split.inner : split.channels;
  const Index columns = split.inner * split.channels / rows;
  graph.emit(Transpose(split.outer, rows, columns), {x}, {y});
  graph[y].samples = graph[x].samples.transposed(split.outer, rows, columns);
  return y;
}

TensorId reshape(Graph& graph, TensorId x, Shape shape) {
  if (graph[x].shape == shape) return x;
  return view(graph, to_layout(graph, x, Layout::plain), std::move(shape));
}

TensorId permute(Graph& graph, TensorId x, const Shape& order) {
  const Shape& shape = graph[x].shape;
  const auto sizes_of = [&](Shape axes) {
    for (Index& axis : axes) axis = shape[axis];
    return axes;
  };
  Shape stored(shape.size());
  std::iota(stored.begin(), stored.end(), 0);
  stored = as_stored(stored, graph[x].layout);
  if (stored == as_stored(order, Layout::channels_last))
    return view(graph, x, sizes_of(order), Layout::channels_last);
  // Each round swaps two blocks of axes, which puts one more in its place.
  for (std::size_t i = 0; i < order.size(); ++i) {
    const auto wanted = std::ranges::find(stored, order[i]);
    const auto cut = static_cast<std::size_t>(wanted - stored.begin());
    if (cut == i) continue;
    const Shape sizes = sizes_of(stored);
    const auto moved_end =
        std::mismatch(wanted, stored.end(), order.begin() + static_cast<Index>(i), order.end())
            .first;
    const auto rest = static_cast<std::size_t>(moved_end - stored.begin());
    // Whole vectors move at once if the innermost axes can stay.
    if (const Index inner = element_count(sizes, rest, sizes.size()); inner >= kPackLanes) {
      x = swap_axes(graph, x,
                    {element_count(sizes, 0, i), element_count(sizes, i, cut),
                     element_count(sizes, cut, rest), inner});
      std::rotate(stored.begin() + static_cast<Index>(i), wanted, moved_end);
      continue;
    }
    const Shape blocks{element_count(sizes, 0, i), element_count(sizes, cut, sizes.size()),
                       element_count(sizes, i, cut)};
    x = to_layout(graph, view(graph, x, blocks, Layout::channels_last), Layout::plain);
    std::rotate(stored.begin() + static_cast<Index>(i), wanted, stored.end());
  }
  return view(graph, x, sizes_of(order));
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

OpTraits SwapAxes::traits() const {
  return {.name = "SwapAxes",
          .differentiable = true,
          .narrow_operands = {{0}, {0}},
          .by_rows = {params.outer, {{0}, {0}}}};
}

void SwapAxes::differentiate(Backward& backward) const {
  backward.contribute(0, swap_axes(backward.graph, backward.gradient(0),
                                   {params.outer, params.second, params.first, params.inner}));
}

OpTraits ConvertType::traits() const {
  return {.name = "ConvertType", .by_rows = {flat_rows(count), {{0}, {0}}}};
}

}  // namespace learner::compiler::ops
