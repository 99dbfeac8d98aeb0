#pragma once

// A matrix product on one thread, for convolutions. Unlike a library's, it reads its left factor
// and writes its result wherever they lie, so image patches need not be copied into a matrix, and
// it takes its right factor already packed.

#include "cpu/epilogue.hpp"
#include "cpu/functors.hpp"
#include "cpu/matrix_product.hpp"

namespace learner::cpu {

constexpr int kTileRows = 6;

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
  // Each float of `a` and `b` is two bf16 values, for two steps of k. With AVX-512 that needs a
  // processor with bf16 instructions.
  bool has_pairs = false;
  Index b_stride = 0;  // If given, `b` is not in panels but in rows, which end on a whole vector.
};

struct NarrowRows {
  const ops::Bf16* values;
  Offsets starts;
  Index rows, columns;
};

struct TileKernel {
  Index packed_floats(Index depth, Index columns) const { return depth * round_up(columns, panel); }
  // Writes `b` in panels. What follows its last column affects no result.
  void pack(MatrixView b, Index depth, Index columns, float* panels) const;

  Index panel;
  void (*multiply)(const TileProduct&);
  void (*copy_rows)(MatrixView from, Index rows, Index columns, float* to, Index stride);
  // Writes a row of pairs for each two rows. An odd last one is paired with zeros.
  void (*pair_rows)(const NarrowRows& from, float* to, Index stride);
  void (*narrow)(const float* from, Index count, ops::Bf16* to);
};

const TileKernel& tile_kernel(InstructionSet instructions);

bool add_tile_kernel(InstructionSet instructions, TileKernel kernel);

}  // namespace learner::cpu
