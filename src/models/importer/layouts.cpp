// Changes of shape and order, for constants and blobs alike.

#include <utility>

#include "models/importer/translation.hpp"
#include "models/nets/net_text.hpp"

namespace learner::models::importer {
namespace {

// A Reshape layer that leaves the batch free, at its `place`.
Value reshape_layer(Translation& t, Value from, Shape dims, std::optional<BatchPlace> place,
                    bool is_integer) {
  if (place) dims[place->axis] = -1;
  from.batch.reset();
  const std::string settings =
      fmt::format("reshape_param {{ shape {{ {} }} }}", list_text("dim", dims));
  return t.top(t.emit("Reshape", {from}, settings).blob, place, is_integer);
}

// A constant whose axes have these strides in the values of `x`.
Value strided(Translation& t, const Value& x, const Shape& shape, const Shape& strides) {
  return t.tabulate(shape, x, [&, &values = x.values()](Index i) {
    Index from = 0;
    for (std::size_t axis = shape.size(); axis-- > 0 && i > 0; i /= shape[axis])
      from += i % shape[axis] * strides[axis];
    return values[from];
  });
}

Index stride_of(const Shape& shape, std::size_t axis) {
  return element_count(shape, axis + 1, shape.size());
}

// Where the batch of `x` is after a reshape. A batch of one fits any place between two axes. Models
// then mean an axis of its own, or else the start of the next axis, unless that is the features'.
std::optional<BatchPlace> place_in(const Shape& shape, const Value& x, BatchPlace old,
                                   Index batch) {
  const Index before = element_count(x.shape, 0, old.axis) * old.outer;
  std::optional<BatchPlace> found;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Index earlier = element_count(shape, 0, axis);
    if (before % earlier != 0 || shape[axis] % (before / earlier * batch) != 0) continue;
    if (!found || axis + 1 < shape.size() || shape[axis] == batch) found = {axis, before / earlier};
    if (before == earlier) break;
  }
  return found;
}

}  // namespace

Shape resized_axis(Shape shape, std::size_t axis, Index size) {
  shape[axis] = size;
  return shape;
}

Shape steps_from(Translation& t, Index first, Index count, Index step) {
  t.file.spend(count);
  Shape positions(count);
  for (Index i = 0; i < count; ++i) positions[i] = first + i * step;
  return positions;
}

Value joined_constants(Translation& t, const Values& parts, std::size_t axis, const Shape& shape) {
  const Value& like = *std::ranges::max_element(parts, {}, &Value::learns);
  t.file.spend(element_count(shape));
  Numbers values;
  for (Index row = 0; row < element_count(shape, 0, axis); ++row) {
    for (const Value& part : parts) {
      const Index length = element_count(part.shape, axis, shape.size());
      values.insert(values.end(), part.values().begin() + row * length,
                    part.values().begin() + (row + 1) * length);
    }
  }
  return t.tabulate(shape, like, [&](Index i) { return values[i]; });
}

Value reshape(Translation& t, const Value& x, const Shape& shape) {
  check_tensor_shape(shape);
  if (element_count(shape) != x.count())
    unsupported(fmt::format("from {} to {}", to_string(x.shape), to_string(shape)));
  if (x.is_constant() || shape == x.shape) {
    Value same = x;
    same.shape = shape;
    return same;
  }
  const std::optional<BatchPlace> place =
      x.batch ? place_in(shape, x, *x.batch, t.batch) : std::nullopt;
  if (x.batch && !place) t.fix_batch();
  Value from = t.layer_of(x, "Reshape") != nullptr ? t.source(x) : x;
  if (from.shape == shape && from.batch == place) return from;
  return reshape_layer(t, from, shape, place, x.is_integer);
}

Value with_rank(Translation& t, const Value& x, Index rank) {
  if (x.rank() >= rank) return x;
  Shape shape = x.shape;
  shape.insert(shape.begin(), rank - x.rank(), 1);
  if (!x.batch) return reshape(t, x, shape);
  // `reshape` would take the first new axis for a batch of one.
  const BatchPlace place{x.batch->axis + rank - x.rank(), x.batch->outer};
  return reshape_layer(t, x, shape, place, x.is_integer);
}

Value along_axis(Translation& t, const Value& vector, Index axis, Index rank) {
  return reshape(t, vector, resized_axis(Shape(rank, 1), axis, vector.count()));
}

Value transpose(Translation& t, const Value& x, const Shape& order) {
  const Shape unmoved = steps_from(t, 0, x.rank());
  if (!std::ranges::is_permutation(order, unmoved))
    unsupported("whose order does not have each axis once");
  if (order == unmoved) return x;
  if (const caffe::LayerParameter* earlier = t.layer_of(x, "Permute")) {
    Shape both;
    for (const Index axis : order)
      both.push_back(earlier->permute_param().order(static_cast<int>(axis)));
    return transpose(t, t.source(x), both);
  }
  Shape shape;
  Shape strides;
  std::optional<BatchPlace> place;
  for (const Index axis : order) {
    if (x.batch && std::cmp_equal(x.batch->axis, axis)) place = {shape.size(), x.batch->outer};
    shape.push_back(x.shape[axis]);
    strides.push_back(stride_of(x.shape, axis));
  }
  if (x.is_constant()) return strided(t, x, shape, strides);
  return t.top(
      t.emit("Permute", {x}, fmt::format("permute_param {{ {} }}", list_text("order", order))).blob,
      place, x.is_integer);
}

Value select(Translation& t, const Value& x, std::size_t axis, const Shape& positions) {
  const Index size = x.shape[axis];
  const Index count = std::ssize(positions);
  if (std::ranges::any_of(positions, [&](Index at) { return at < 0 || at >= size; }))
    unsupported("with an index outside its axis");
  const Index step = count > 1 ? positions[1] - positions[0] : 1;
  const bool is_range =
      count > 0 && step > 0 && positions == steps_from(t, positions[0], count, step);
  if (is_range && count == size) return x;
  const Index inner = stride_of(x.shape, axis);
  if (x.is_constant() || count == 0) {
    return t.tabulate(resized_axis(x.shape, axis, count), x, [&](Index i) {
      return x
          .values()[(i / inner / count * size + positions[i / inner % count]) * inner + i % inner];
    });
  }
  const std::string range = fmt::format("begin: {} end: {} {}", positions[0], positions.back() + 1,
                                        step > 1 ? fmt::format("step: {}", step) : "");
  return t.emit(
      "Gather", {x},
      fmt::format("gather_param {{ axis: {} {} }}", t.working_axis(x, static_cast<Index>(axis)),
                  is_range ? range : list_text("index", positions)));
}

Shape common_shape(const Values& operands) {
  Shape shape;
  for (const Value& x : operands) {
    shape.insert(shape.begin(), std::max<Index>(x.rank() - std::ssize(shape), 0), 1);
    for (Index back = 1; back <= x.rank(); ++back) {
      Index& size = shape.end()[-back];
      if (size == 1) size = x.shape.end()[-back];
      if (x.shape.end()[-back] != 1 && x.shape.end()[-back] != size)
        unsupported(fmt::format("of shapes {} and {}, which do not broadcast",
                                to_string(operands.front().shape), to_string(x.shape)));
    }
  }
  check_tensor_shape(shape);
  return shape;
}

Value expand(Translation& t, const Value& x, const Shape& shape) {
  Value from = with_rank(t, x, std::ssize(shape));
  if (from.shape == shape) return from;
  if (from.is_constant()) {
    Shape strides(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      strides[axis] = from.shape[axis] == 1 ? 0 : stride_of(from.shape, axis);
    return strided(t, from, shape, strides);
  }
  Shape dims = shape;
  if (from.batch && shape[from.batch->axis] == from.shape[from.batch->axis])
    dims[from.batch->axis] = 0;
  if (from.batch && dims[from.batch->axis] != 0) t.fix_batch();
  return t.emit("Expand", {from},
                fmt::format("expand_param {{ shape {{ {} }} }}", list_text("dim", dims)));
}

std::optional<Value> of_one_sample(Translation& t, const Value& x, BatchPlace place) {
  if (x.shape[place.axis] == 1) return x;
  if (!x.is_constant()) return std::nullopt;
  Value first = select(t, x, place.axis, {0});
  return expand(t, first, x.shape).values() == x.values() ? std::optional(std::move(first))
                                                          : std::nullopt;
}

Value pad(Translation& t, const Value& x, const Shape& before, const Shape& after,
          const char* mode) {
  Value y = x;
  Shape added_before;
  Shape added_after;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    const Index first = std::max<Index>(-before[axis], 0);
    if (before[axis] < 0 || after[axis] < 0)
      y = select(
          t, y, axis,
          steps_from(t, first,
                     std::max<Index>(x.shape[axis] - first + std::min<Index>(after[axis], 0), 0)));
    if (before[axis] > 0 || after[axis] > 0) t.working_axis(x, static_cast<Index>(axis));
    if (added_before.empty() && before[axis] <= 0 && after[axis] <= 0) continue;
    added_before.push_back(std::max<Index>(before[axis], 0));
    added_after.push_back(std::max<Index>(after[axis], 0));
    if (!x.is_constant() || std::string_view(mode) != "ZEROS") continue;
    const auto zeros = [&](Index count) {
      return t.tabulate(resized_axis(y.shape, axis, count), y, [](Index) { return 0; });
    };
    const Values parts{zeros(added_before.back()), y, zeros(added_after.back())};
    const Shape shape =
        resized_axis(y.shape, axis, y.shape[axis] + added_before.back() + added_after.back());
    check_shape(shape);
    y = joined_constants(t, parts, axis, shape);
  }
  if (added_before.empty() || (x.is_constant() && std::string_view(mode) == "ZEROS")) return y;
  return t.emit("Pad", {y},
                fmt::format("pad_param {{ {} {} mode: {} }}", list_text("before", added_before),
                            list_text("after", added_after), mode));
}

}  // namespace learner::models::importer
