#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/host_device.hpp"

namespace learner {

using Index = std::int64_t;

// Sizes in Caffe's order, such as (N, C, H, W). No axes means one value.
using Shape = std::vector<Index>;

// The limits of one blob are Caffe's.
constexpr Index kMaxElements = INT32_MAX;
constexpr std::size_t kMaxAxes = 32;

Index element_count(const Shape& shape);
// The product of axes [first, last).
Index element_count(const Shape& shape, std::size_t first, std::size_t last);

// Throws unless every size is positive and the shape is within the limits: BlobTooLarge for that of
// its values.
void check_shape(const Shape& shape);

// Resolves an axis that may count from the end, and throws if the shape has no such axis.
std::size_t canonical_axis(const Shape& shape, Index axis);

// "64x3x227x227", or "scalar".
std::string to_string(const Shape& shape);

template <class T>
LEARNER_KERNEL constexpr T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace learner
