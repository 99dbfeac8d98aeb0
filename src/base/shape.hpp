#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// Marks arithmetic that both devices run. It is always inlined, so that no copy compiled for one
// instruction set can be picked by the linker for another.
#ifdef __CUDACC__
#define LEARNER_KERNEL __host__ __device__ __forceinline__
#else
#define LEARNER_KERNEL [[gnu::always_inline]] inline
#endif

namespace learner {
inline namespace base {

using Index = std::int64_t;

// Sizes in Caffe's order, such as (N, C, H, W). No axes means one value.
using Shape = std::vector<Index>;

// The limits on a blob are the same as in Caffe.
constexpr Index kMaxElements = INT32_MAX;
constexpr std::size_t kMaxAxes = 32;

Index element_count(const Shape& shape);
// The product of axes [first, last).
Index element_count(const Shape& shape, std::size_t first, std::size_t last);

// Throws unless every size is positive and the shape is within the limits. Too many values give a
// BlobTooLarge.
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

// Divides by multiplying, which is several times faster on both devices. The divisor is positive,
// and both numbers are at most kMaxElements.
class Divisor {
 public:
  explicit Divisor(Index divisor)
      : divisor_(static_cast<std::uint32_t>(divisor)),
        shift_(31 + static_cast<std::uint32_t>(std::bit_width(divisor_ - 1))),
        factor_(static_cast<std::uint32_t>(divide_up<std::uint64_t>(1ULL << shift_, divisor_))) {}

  LEARNER_KERNEL int quotient(Index number) const {
    return static_cast<int>(std::uint64_t{static_cast<std::uint32_t>(number)} * factor_ >> shift_);
  }
  LEARNER_KERNEL int remainder(Index number) const {
    return static_cast<int>(number) - quotient(number) * static_cast<int>(divisor_);
  }

 private:
  std::uint32_t divisor_, shift_, factor_;
};

}  // namespace base
}  // namespace learner
