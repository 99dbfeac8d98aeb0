#pragma once

// Winograd's minimal filtering on tiles of 6x6. A tile of the image and a filter are each turned
// into 36 values, which are multiplied one by one; turning the products back gives a 4x4 tile of a
// 3x3 convolution, or a 2x2 tile of a 5x5 one.

#include "base/shape.hpp"

namespace learner::cpu::winograd {

constexpr Index kSide = 6;
constexpr Index kPoints = kSide * kSide;
// Channels are transformed in sets of this many.
constexpr Index kLanes = 16;

// A square of pixels, each with adjacent channels. Only those in the two ranges exist; the others
// read as zero, and are not written.
struct Patch {
  float* values;
  Index corner;  // The offset of its first pixel, which need not exist.
  Index row_stride, column_stride;
  Index first_row = 0, end_row = kSide, first_column = 0, end_column = kSide;
};

// `points` has kPoints runs of `channels` values. `kernel` is 3 or 5.
void from_image(const Patch& patch, float* points, Index channels);
void from_filter(Index kernel, const Patch& patch, float* points, Index channels);
void to_result(Index kernel, const float* points, const Patch& patch, Index channels);

// The transposes of the last two, for the gradient of the filters.
void to_filter(Index kernel, const float* points, const Patch& patch, Index channels);
void from_result(Index kernel, const Patch& patch, float* points, Index channels);

}  // namespace learner::cpu::winograd
