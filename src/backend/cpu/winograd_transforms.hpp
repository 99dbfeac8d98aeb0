#pragma once

// Winograd's minimal filtering. A square of the image and a filter are each turned into as many
// values as the square has, which are multiplied one by one; turning the products back gives a 4x4
// tile of the result. The square is 6x6 for a 3x3 filter, and 8x8 for a 5x5 one.

#include "backend/cpu/functors.hpp"
#include "backend/cpu/matmul.hpp"

namespace learner::backend::cpu::winograd {

constexpr Index kTile = 4;
constexpr Index kWidestSquare = 8;

constexpr Index square_side(Index kernel) { return kTile + kernel - 1; }

// A square of pixels or points, each with adjacent channels. Only those in the two ranges exist;
// the others read as zero, and are not written.
struct Patch {
  float* values;
  Index corner;  // The offset of its first pixel, which need not exist.
  Index row_stride, column_stride;
  Index first_row = 0, end_row = kWidestSquare, first_column = 0, end_column = kWidestSquare;
};

// Inlined, because each instruction set compiles them.
[[gnu::always_inline]] inline bool has_pixel(const Patch& patch, Index row, Index column) {
  return row >= patch.first_row && row < patch.end_row && column >= patch.first_column &&
         column < patch.end_column;
}

[[gnu::always_inline]] inline float* pixel(const Patch& patch, Index row, Index column,
                                           Index channel) {
  return patch.values +
         (patch.corner + row * patch.row_stride + column * patch.column_stride + channel);
}

// The last two are the transposes of the two before them, for the gradient of the filters.
enum class Step { from_image, from_filter, to_result, to_filter, from_result };

struct Transform {
  Step step;
  Index kernel;  // 3 or 5
  Patch from, to;
  Index channels;
  Epilogue epilogue = {};  // For to_result.
  bool adds = false;       // Whether to_filter accumulates into its output.
};

using RunTransform = void (*)(const Transform&);

RunTransform transformer(InstructionSet instructions);

bool add_transformer(InstructionSet instructions, RunTransform run);

}  // namespace learner::backend::cpu::winograd
