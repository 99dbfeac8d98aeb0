#include "base/shape.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"

namespace learner {
inline namespace base {

Index element_count(const Shape& shape) { return element_count(shape, 0, shape.size()); }

Index element_count(const Shape& shape, std::size_t first, std::size_t last) {
  Index count = 1;
  for (std::size_t axis = first; axis < last; ++axis) count *= shape[axis];
  return count;
}

void check_shape(const Shape& shape) {
  if (shape.size() > kMaxAxes) fail("a blob has {} axes; the limit is {}", shape.size(), kMaxAxes);
  Index count = 1;
  for (const Index size : shape) {
    if (size < 1) fail("a blob would have shape {}; every size must be positive", to_string(shape));
    if (size > kMaxElements / count) {
      fail<BlobTooLarge>(
          "a blob of shape {} exceeds the limit of {} values; use a smaller batch or layer",
          to_string(shape), kMaxElements);
    }
    count *= size;
  }
}

std::size_t canonical_axis(const Shape& shape, Index axis) {
  const Index axes = std::ssize(shape);
  if (axis < -axes || axis >= axes) {
    fail("a blob of shape {} has no axis {}", to_string(shape), axis);
  }
  return axis < 0 ? axis + axes : axis;
}

std::string to_string(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

}  // namespace base
}  // namespace learner
