#include "compiler/graph/tensor.hpp"

namespace learner {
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

ChannelSplit::ChannelSplit(const Shape& shape) {
  if (!shape.empty()) outer = shape[0];
  if (shape.size() > 1) channels = shape[1];
  inner = element_count(shape, 2, shape.size());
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

}  // namespace learner
