#pragma once

#include "base/shape.hpp"

namespace learner::cpu {

// A row-major matrix, or its transpose.
struct MatrixView {
  const float* values;
  Index stride;
  bool is_transposed = false;
};

struct ProductSize {
  Index rows, columns, depth;
};

// y = a * b, on all the compute threads.
void multiply(ProductSize size, MatrixView a, MatrixView b, float* y, Index y_stride);

// Writes the transpose of a matrix of `rows` and `columns`, on the calling thread.
void transpose(MatrixView from, Index rows, Index columns, float* to, Index to_stride);

// The version of the library that multiplies, and the instructions that it uses here.
std::string product_library();

}  // namespace learner::cpu
