#include "compiler/ops/resample.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::compiler::ops {
namespace {

using Tap = Resample::Tap;

// Integer arithmetic keeps a new position that falls on an old one exactly there.
std::vector<Tap> taps_of(Index from, Index to, Interpolation interpolation) {
  std::vector<Tap> taps;
  for (Index i = 0; i < to; ++i) {
    const auto add = [&](Index source, double weight) {
      taps.push_back({static_cast<int>(i), static_cast<int>(source), static_cast<float>(weight)});
    };
    if (interpolation == Interpolation::nearest) {
      add(i * from / to, 1);
      continue;
    }
    const bool by_corners = interpolation == Interpolation::linear_by_corners;
    const Index unit = by_corners ? std::max<Index>(to - 1, 1) : 2 * to;
    const Index place = std::clamp<Index>(by_corners ? i * (from - 1) : (2 * i + 1) * from - to, 0,
                                          (from - 1) * unit);
    const double share = static_cast<double>(place % unit) / static_cast<double>(unit);
    add(place / unit, 1 - share);
    if (share > 0) add(place / unit + 1, share);
  }
  return taps;
}

TensorId emit(Graph& graph, TensorId x, const Shape& shape, const Resample::Params& params,
              std::vector<Tap> taps) {
  std::ranges::stable_sort(taps, {}, &Tap::to);
  std::vector<int> starts(params.to + 1);
  for (const Tap& tap : taps) ++starts[tap.to + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const std::vector<TensorId> inputs{x, graph.add_table(taps), graph.add_table(starts)};
  const TensorId y = graph.add_tensor(shape, graph[x].layout);
  graph.emit(Resample(params, std::move(taps)), inputs, {y});
  return y;
}

}  // namespace

void check_resampled_side(Index side) {
  constexpr Index kLongest = Index{1} << 20;
  if (side > kLongest) fail("it can resize axes of up to {} values", kLongest);
}

TensorId pick(Graph& graph, TensorId x, std::size_t axis, const Shape& positions) {
  Shape shape = graph[x].shape;
  const Index from = std::exchange(shape[axis], std::ssize(positions));
  check_resampled_side(std::max(from, shape[axis]));
  std::vector<Tap> taps;
  for (Index i = 0; i < shape[axis]; ++i) {
    if (positions[i] != kNoPosition)
      taps.push_back({static_cast<int>(i), static_cast<int>(positions[i]), 1});
  }
  const Index outer = rows_outside(shape, graph[x].layout, axis);
  const TensorId y =
      emit(graph, x, shape, {outer, from, shape[axis], graph[x].count() / outer / from}, taps);
  graph[y].samples = graph[x].samples.resized(outer, from, shape[axis]);
  return y;
}

TensorId resample(Graph& graph, TensorId x, const Shape& sides, Interpolation interpolation) {
  Shape shape = graph[x].shape;
  x = to_layout(graph, x, Layout::channels_last);
  // Axes that shrink come first. Then from the last, so that the largest result has the longest
  // rows.
  std::vector<std::size_t> axes(sides.size());
  std::iota(axes.rbegin(), axes.rend(), 2);
  std::stable_partition(axes.begin(), axes.end(),
                        [&](std::size_t axis) { return sides[axis - 2] < shape[axis]; });
  for (const std::size_t axis : axes) {
    const Index from = std::exchange(shape[axis], sides[axis - 2]);
    const Index to = shape[axis];
    if (from == to) continue;
    check_resampled_side(std::max(from, to));
    check_shape(shape);
    const Resample::Params params{rows_outside(shape, Layout::channels_last, axis), from, to,
                                  element_count(shape, axis + 1, shape.size()) * shape[1]};
    x = emit(graph, x, shape, params, taps_of(from, to, interpolation));
  }
  return x;
}

Resample::Resample(const Params& params, std::vector<Tap> taps)
    : params(params), by_length(params.to), taps(std::move(taps)) {}

OpTraits Resample::traits() const {
  return {.name = "Resample", .differentiable = true, .narrow_operands = {{0}, {0}}};
}

void Resample::differentiate(Backward& backward) const {
  std::vector<Tap> reversed = taps;
  for (Tap& tap : reversed) std::swap(tap.to, tap.from);
  const Shape& shape = backward.graph[backward.input(0)].shape;
  backward.contribute(
      0, emit(backward.graph, backward.gradient(0), shape,
              {params.outer, params.to, params.from, params.inner}, std::move(reversed)));
}

TensorId unpool(Graph& graph, TensorId x, const CheckedLabels& places, const Shape& sides) {
  const ChannelSplit split(graph[x].shape);
  Shape shape{split.outer, split.channels};
  shape.insert(shape.end(), sides.begin(), sides.end());
  const std::vector<TensorId> inputs{to_layout(graph, x, Layout::channels_last),
                                     stop_gradient(graph, places.labels)};
  const TensorId y = graph.add_tensor(std::move(shape), Layout::channels_last);
  graph.emit(Unpool({places.rule, split.outer, split.channels, split.inner}), inputs, {y});
  return y;
}

OpTraits Unpool::traits() const { return {.name = "Unpool", .differentiable = true}; }

OpTraits UnpoolGradient::traits() const { return {.name = "UnpoolGradient"}; }

void Unpool::differentiate(Backward& backward) const {
  const TensorId dx = backward.graph.add_like(backward.input(0));
  backward.graph.emit(UnpoolGradient(params), {backward.gradient(0), backward.input(1)}, {dx});
  backward.contribute(0, dx);
}

}  // namespace learner::compiler::ops
