#pragma once

// A matrix product on one thread, for convolutions. Unlike a library's, it reads its left factor
// and writes its result wherever they lie, so image patches need not be copied into a matrix, and
// it takes its right factor already packed.

#include "cpu/epilogue.hpp"
#include "cpu/functors.hpp"
#include "cpu/matrix_product.hpp"

namespace learner::cpu {

// Evenly spaced, unless there is a table.
struct Offsets {
  LEARNER_KERNEL Index operator[](Index i) const { return table != nullptr ? table[i] : i * step; }

  Index step = 0;
  const Index* table = nullptr;
};

// y[y_rows[m] + n] = the sum over k of a[a_rows[m] + a_depths[k]] * b(k, n).
struct TileProduct {
  ProductSize size;
  const float* a;
  Offsets a_rows, a_depths;
  // Panels of columns, one after another. Each has a row of TileKernel::panel values for each k.
  const float* b;
  float* y;
  Offsets y_rows;
  bool adds = false;  // To what y holds. Its rows may then overlap.
  Epilogue epilogue = {};
};

struct TileKernel {
  Index packed_floats(Index depth, Index columns) const { return depth * round_up(columns, panel); }
  // Writes `b` in panels, with zeros after its last column.
  void pack(MatrixView b, Index depth, Index columns, float* panels) const;

  Index panel;
  void (*multiply)(const TileProduct&);
};

const TileKernel& tile_kernel(InstructionSet instructions);

bool add_tile_kernel(InstructionSet instructions, TileKernel kernel);

}  // namespace learner::cpu
