#pragma once

#include <utility>
#include <vector>

#include "base/shape.hpp"

namespace learner::selftest {

// Values in Caffe's order and in double precision.
struct Array {
  Array() = default;
  explicit Array(Shape shape) : shape(std::move(shape)), values(element_count(this->shape)) {}

  double& operator[](const Shape& position) { return values[offset(position)]; }
  double operator[](const Shape& position) const { return values[offset(position)]; }

  Index offset(const Shape& position) const {
    Index flat = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      flat = flat * shape[axis] + position[axis];
    return flat;
  }

  bool contains(const Shape& position) const {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (position[axis] < 0 || position[axis] >= shape[axis]) return false;
    }
    return true;
  }

  Shape shape;
  std::vector<double> values;
};

// Visits every position of a shape, in Caffe's order.
template <class Visit>
void for_positions(const Shape& shape, Visit visit) {
  Shape position(shape.size());
  for (Index left = element_count(shape); left > 0; --left) {
    visit(std::as_const(position));
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) break;
      position[axis] = 0;
    }
  }
}

// The array whose value at each position is `value(position)`.
template <class Value>
Array tabulate(const Shape& shape, Value value) {
  Array array(shape);
  auto next = array.values.begin();
  for_positions(shape, [&](const Shape& position) { *next++ = value(position); });
  return array;
}

inline Shape with_axis(Shape position, std::size_t axis, Index value) {
  position[axis] = value;
  return position;
}

}  // namespace learner::selftest
