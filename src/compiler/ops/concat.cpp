#include "compiler/ops/concat.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/random.hpp"

namespace learner::compiler::ops {
namespace {

// Parts that have their samples behind the joined axis each add whole batches to it.
Samples joined_samples(const Graph& graph, const std::vector<TensorId>& parts, Index rows) {
  const Tensor& first = graph[parts.front()];
  Index values = 0;
  for (const TensorId part : parts) values += graph[part].count();
  if (std::ranges::all_of(parts,
                          [&](TensorId part) { return graph[part].samples == first.samples; }) &&
      (!first.samples.are_apart() || rows % (first.samples.outer * first.samples.count) == 0))
    return first.samples;
  const Index batch_values = first.count() / first.samples.outer;
  const auto has_whole_batches = [&](TensorId id) {
    const Tensor& part = graph[id];
    return part.samples.are_apart() && part.samples.count == first.samples.count &&
           part.samples.outer % rows == 0 && part.count() / part.samples.outer == batch_values;
  };
  if (!std::ranges::all_of(parts, has_whole_batches)) return kMixedSamples;
  return {Samples::Kind::apart, values / batch_values, first.samples.count};
}

Samples part_samples(const Tensor& whole, Index rows, const Shape& widths, std::size_t part) {
  const Samples& samples = whole.samples;
  if (!samples.are_apart() || rows % (samples.outer * samples.count) == 0) return samples;
  const Index batch_values = whole.count() / samples.outer;
  if (samples.outer % rows != 0 ||
      std::ranges::any_of(widths, [&](Index width) { return width % batch_values != 0; }))
    return kMixedSamples;
  return {samples.kind, rows * widths[part] / batch_values, samples.count};
}

}  // namespace

TensorId concat(Graph& graph, std::vector<TensorId> parts, std::size_t axis) {
  if (parts.size() == 1) return parts.front();
  Shape joined = graph[parts.front()].shape;
  joined[axis] = 0;
  Layout layout = Layout::plain;
  for (const TensorId part : parts) {
    const Shape& shape = graph[part].shape;
    Shape expected = joined;
    if (shape.size() == joined.size()) expected[axis] = shape[axis];
    if (shape != expected) {
      fail("its bottoms have shapes {} and {}, which may differ only on axis {}",
           to_string(graph[parts.front()].shape), to_string(shape), axis);
    }
    joined[axis] += shape[axis];
    if (graph[part].layout == Layout::channels_last) layout = Layout::channels_last;
  }
  const TensorId y = graph.add_tensor(joined, layout);
  const Index rows = rows_outside(joined, layout, axis);
  Shape widths;
  for (TensorId& part : parts) {
    part = to_layout(graph, part, layout);
    widths.push_back(graph[part].count() / rows);
  }
  graph.emit(Concat(rows, std::move(widths), graph[y].count() / rows), parts, {y});
  graph[y].samples = joined_samples(graph, parts, rows);
  return y;
}

std::vector<TensorId> split(Graph& graph, TensorId x, std::size_t axis, const Shape& sizes) {
  if (sizes.size() == 1) return {x};
  Shape shape = graph[x].shape;
  const Index rows = rows_outside(shape, graph[x].layout, axis);
  std::vector<TensorId> parts;
  Shape widths;
  for (const Index size : sizes) {
    shape[axis] = size;
    parts.push_back(graph.add_tensor(shape, graph[x].layout));
    widths.push_back(element_count(shape) / rows);
  }
  graph.emit(Split(rows, widths, graph[x].count() / rows), {x}, parts);
  for (std::size_t i = 0; i < parts.size(); ++i)
    graph[parts[i]].samples = part_samples(graph[x], rows, widths, i);
  return parts;
}

TensorId slice(Graph& graph, TensorId x, std::size_t axis, Index first, Index end) {
  Shape sizes{first, end - first, graph[x].shape[axis] - end};
  std::erase(sizes, 0);
  return split(graph, x, axis, sizes).at(first > 0 ? 1 : 0);
}

OpTraits Split::traits() const {
  std::vector<std::size_t> parts(widths.size());
  std::iota(parts.begin(), parts.end(), 0);
  return {.name = "Split",
          .differentiable = true,
          .first_optional_output = 0,
          .narrow_operands = {{0}, parts},
          .by_rows = {rows, {{0}, parts}}};
}

void Split::differentiate(Backward& backward) const {
  Graph& graph = backward.graph;
  std::vector<TensorId> parts;
  for (std::size_t i = 0; i < widths.size(); ++i) {
    const TensorId part = backward.gradient(i);
    parts.push_back(part != TensorId::none ? part : fill(graph, {rows, widths[i]}, {}, 0));
  }
  const TensorId gradient = graph.add_like(backward.input(0));
  graph.emit(Concat(rows, widths, total_width), std::move(parts), {gradient});
  backward.contribute(0, gradient);
}

OpTraits Concat::traits() const {
  std::vector<std::size_t> parts(widths.size());
  std::iota(parts.begin(), parts.end(), 0);
  return {.name = "Concat",
          .differentiable = true,
          .narrow_operands = {parts, {0}},
          .by_rows = {rows, {parts, {0}}}};
}

void Concat::differentiate(Backward& backward) const {
  std::vector<TensorId> parts(widths.size());
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i] = backward.graph.add_like(backward.input(i));
  backward.graph.emit(Split(rows, widths, total_width), {backward.gradient(0)}, parts);
  for (std::size_t i = 0; i < parts.size(); ++i) backward.contribute(i, parts[i]);
}

}  // namespace learner::compiler::ops
