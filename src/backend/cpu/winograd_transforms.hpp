#pragma once

// Winograd's minimal filtering. A square of the image and a filter are each turned into as many
// values as the square has, its points, which are multiplied one by one; turning the products back
// gives a tile of the result. A larger square saves more multiplications, and rounds more.

#include "backend/cpu/functors.hpp"
#include "backend/cpu/matmul.hpp"

namespace learner::backend::cpu::winograd {

constexpr int kWidestSquare = 8;
constexpr Index kMostChannels = 128;  // In one transform.

struct Form {
  constexpr int tile() const { return side - kernel + 1; }
  constexpr Index points() const { return Index{side} * side; }

  int side, kernel;  // Of a square and of a filter.
};

constexpr Form kForms[] = {{6, 3}, {7, 3}, {8, 3}, {8, 4}, {8, 5}, {8, 7}};

// Where a square or a tile lies in an image. Only the pixels in the two ranges exist; the others
// read as zero, and are not written.
struct Place {
  // Inlined, because each instruction set compiles it.
  [[gnu::always_inline]] bool has_pixel(Index row, Index column) const {
    return row >= first_row && row < end_row && column >= first_column && column < end_column;
  }

  Index corner;  // The offset of its first pixel, which need not exist.
  Index first_row = 0, end_row = kWidestSquare, first_column = 0, end_column = kWidestSquare;
};

// Floats, or with AVX-512 an image's values in bf16.
struct Values {
  Index value_bytes() const { return is_bf16 ? 2 : 4; }
  Values operator+(Index count) const {
    return {static_cast<std::byte*>(first) + count * value_bytes(), is_bf16};
  }

  void* first;
  bool is_bf16 = false;
};

// Pixels or a filter's taps, each with adjacent channels.
struct Pixels {
  Values values;
  Index row_stride, column_stride;
};

// A matrix for each point, with a row for each square.
struct Points {
  float* values;
  Index row_stride, matrix_stride;
};

// The last two are the transposes of the two before them, for the gradient of the filters.
enum class Step { from_image, from_filter, to_result, to_filter, from_result };

struct Transform {
  Step step;
  Form form;
  Pixels pixels;
  const Place* places;
  Index count;
  Points points;
  Index channels;
  Epilogue epilogue = {};  // For to_result.
  bool adds = false;       // Whether to_filter accumulates into its output.
};

using RunTransform = void (*)(const Transform&);

RunTransform transformer(InstructionSet instructions);

bool add_transformer(InstructionSet instructions, RunTransform run);

}  // namespace learner::backend::cpu::winograd
