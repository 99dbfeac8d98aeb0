#include "compiler/ops/broadcasting.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/repeat.hpp"

namespace learner::compiler::ops {
namespace {

Shape with_axes(Shape shape, std::size_t axes) {
  shape.insert(shape.begin(), axes - shape.size(), 1);
  return shape;
}

// One run of axes that are neighbours in memory, and along which a tensor is repeated.
struct Stretch {
  Repeats repeats;
  Shape result;
};

// From the innermost to the outermost.
std::vector<Stretch> stretches(Shape from, const Shape& to, Layout layout) {
  Shape axes(to.size());
  std::iota(axes.begin(), axes.end(), 0);
  axes = as_stored(axes, layout);
  std::vector<Stretch> found;
  Index inner = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend();) {
    Index times = 1;
    for (; axis != axes.rend() && from[*axis] == 1; ++axis) times *= from[*axis] = to[*axis];
    if (times > 1) found.push_back({{element_count(from) / times / inner, times, inner}, from});
    inner *= times * (axis == axes.rend() ? 1 : from[*axis++]);
  }
  return found;
}

TensorId aligned(Graph& graph, TensorId x, std::size_t axes, Layout layout) {
  return to_layout(graph, reshape(graph, x, with_axes(graph[x].shape, axes)), layout);
}

// An Affine can be fused with the ops around it.
TensorId by_columns(Graph& graph, TensorId full, Index columns, const AffineOperands& operands) {
  const Tensor& x = graph[full];
  const ChannelSplit split(x.shape);
  if (split.channels == columns && (x.layout == Layout::channels_last || split.inner == 1))
    return affine(graph, full, operands);
  const TensorId matrix = view(graph, full, {x.count() / columns, columns});
  return view(graph, affine(graph, matrix, operands), x.shape, x.layout);
}

// The last repetition of the smaller operand is never stored.
TensorId combine(Graph& graph, TensorId full, TensorId part, bool multiplies) {
  const Shape shape = common_shape(graph[full].shape, graph[part].shape);
  if (graph[part].count() > graph[full].count()) std::swap(full, part);
  const Layout layout =
      graph[full].shape.size() == shape.size() ? graph[full].layout : Layout::plain;
  full = expand(graph, full, shape, layout);
  if (graph[part].count() == graph[full].count()) {
    part = reshape(graph, part, shape);
    return multiplies ? multiply(graph, full, part) : add(graph, full, part);
  }
  part = aligned(graph, part, shape.size(), layout);
  const std::vector<Stretch> all = stretches(graph[part].shape, shape, layout);
  if (all.size() > 1) part = expand(graph, part, all[all.size() - 2].result, layout);
  const Repeats& last = all.back().repeats;
  const Samples own = graph[part].samples;
  if (last.outer == 1 && last.inner > 1 && own == Samples{}) {
    return by_columns(graph, full, last.inner,
                      multiplies ? AffineOperands{.scale = part} : AffineOperands{.shift = part});
  }
  const TensorId y = multiplies ? multiply_add_repeated(graph, part, last, full, TensorId::none)
                                : multiply_add_repeated(graph, part, last, TensorId::none, full);
  if (const Samples repeated = own.resized(last.outer, 1, last.times); own.are_apart()) {
    const Samples other = graph[full].samples;
    graph[y].samples = other == Samples{} || other == repeated ? repeated : kMixedSamples;
  }
  return y;
}

}  // namespace

Shape common_shape(const Shape& a, const Shape& b) {
  const std::size_t axes = std::max(a.size(), b.size());
  Shape shape = with_axes(a, axes);
  const Shape other = with_axes(b, axes);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (shape[axis] == 1) shape[axis] = other[axis];
    if (other[axis] == 1 || other[axis] == shape[axis]) continue;
    fail("the shapes {} and {} cannot be broadcast: from the last axis, sizes must be equal or 1",
         to_string(a), to_string(b));
  }
  return shape;
}

TensorId expand(Graph& graph, TensorId x, const Shape& shape, Layout layout) {
  check_shape(shape);
  x = aligned(graph, x, shape.size(), layout);
  for (const Stretch& stretch : stretches(graph[x].shape, shape, layout))
    x = repeat(graph, x, stretch.repeats, stretch.result, layout);
  return x;
}

TensorId broadcast_add(Graph& graph, TensorId a, TensorId b) { return combine(graph, a, b, false); }

TensorId broadcast_multiply(Graph& graph, TensorId a, TensorId b) {
  return combine(graph, a, b, true);
}

TensorId sum_axes(Graph& graph, TensorId x, std::size_t first, std::size_t last, float factor) {
  Shape shape = graph[x].shape;
  const auto sum_in = [&](Layout layout) { return stretches(shape, graph[x].shape, layout); };
  std::fill(shape.begin() + static_cast<Index>(first), shape.begin() + static_cast<Index>(last), 1);
  if (sum_in(graph[x].layout).size() > 1) x = to_layout(graph, x, Layout::plain);
  const std::vector<Stretch> summed = sum_in(graph[x].layout);
  Repeats repeats = summed.empty() ? Repeats{graph[x].count(), 1, 1} : summed.front().repeats;
  repeats.factor = factor;
  return sum_repeats(graph, x, repeats, shape, graph[x].layout);
}

}  // namespace learner::compiler::ops
