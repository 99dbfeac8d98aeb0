#include "compiler/graph/tensor.hpp"

#include <algorithm>
#include <array>

namespace learner::compiler {
namespace {

std::vector<float> transposed(const std::vector<float>& values, Index rows, Index columns) {
  std::vector<float> result(values.size());
  for (Index base = 0; base < std::ssize(values); base += rows * columns) {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        result[base + column * rows + row] = values[base + row * columns + column];
      }
    }
  }
  return result;
}

}  // namespace

std::optional<std::size_t> Samples::axis_in(const Shape& shape) const {
  Index before = 1;
  for (std::size_t axis = 0; are_apart() && axis < shape.size(); before *= shape[axis++]) {
    if (outer % before == 0 && before * shape[axis] % (outer * count) == 0) return axis;
  }
  return std::nullopt;
}

Samples Samples::transposed(Index matrices, Index rows, Index columns) const {
  if (!are_apart()) return *this;
  const std::optional<std::size_t> axis = axis_in({matrices, rows, columns});
  if (!axis) return kMixedSamples;
  return {kind, std::array{outer, outer * columns, outer / rows}[*axis], count};
}

Samples Samples::resized(Index before, Index from, Index to) const {
  if (!are_apart() || before % (outer * count) == 0) return *this;
  return outer % (before * from) == 0 ? Samples{kind, outer / from * to, count} : kMixedSamples;
}

Shape Tensor::stored_shape() const {
  return ChannelSplit(shape).layouts_agree() ? shape : as_stored(shape, layout);
}

Samples Tensor::samples_in_caffe_order() const {
  const ChannelSplit split(shape);
  if (layout == Layout::plain || split.layouts_agree()) return samples;
  return samples.transposed(split.outer, split.inner, split.channels);
}

ChannelSplit::ChannelSplit(const Shape& shape) {
  if (!shape.empty()) outer = shape[0];
  if (shape.size() > 1) channels = shape[1];
  inner = element_count(shape, 2, shape.size());
}

Shape as_stored(Shape axes, Layout layout) {
  if (layout == Layout::channels_last && axes.size() > 2)
    std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

Index rows_outside(const Shape& shape, Layout layout, std::size_t axis) {
  if (layout == Layout::plain || axis == 0) return element_count(shape, 0, axis);
  return shape[0] * element_count(shape, 2, axis == 1 ? shape.size() : axis);
}

Shape channels_last_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  Index stride = shape[1];
  for (std::size_t axis = shape.size() - 1; axis > 1; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  strides[0] = stride;
  return strides;
}

std::vector<float> to_stored_order(std::vector<float> values, const Shape& shape, Layout layout) {
  const ChannelSplit split(shape);
  if (layout == Layout::plain || split.layouts_agree()) return values;
  return transposed(values, split.channels, split.inner);
}

std::vector<float> to_caffe_order(std::vector<float> values, const Shape& shape, Layout layout) {
  const ChannelSplit split(shape);
  if (layout == Layout::plain || split.layouts_agree()) return values;
  return transposed(values, split.inner, split.channels);
}

}  // namespace learner::compiler
