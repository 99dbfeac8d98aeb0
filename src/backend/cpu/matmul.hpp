#pragma once

#include "backend/cpu/functors.hpp"
#include "base/shape.hpp"
#include "compiler/ops/lanes.hpp"

namespace learner::backend::cpu {

// What a convolution does to its sums before it stores them.
struct Epilogue {
  template <class V>
  LEARNER_KERNEL V operator()(V sum, Index channel) const {
    if (bias != nullptr) sum += ops::load<V>(bias + channel);
    return rectifies ? ops::select(sum < 0.0F, V{}, sum) : sum;
  }
  Epilogue from(Index channel) const {
    return {bias != nullptr ? bias + channel : nullptr, rectifies};
  }

  const float* bias = nullptr;
  bool rectifies = false;
};

// A row-major matrix, or its transpose.
struct MatrixView {
  const float* values;
  Index stride;
  bool is_transposed = false;
};

struct MatMulSize {
  Index rows, columns, depth;
};

// y = a * b, on all the compute threads.
void multiply(MatMulSize size, MatrixView a, MatrixView b, float* y, Index y_stride);

// Writes the transpose of a matrix of `rows` and `columns`, on the calling thread.
void transpose(MatrixView from, Index rows, Index columns, float* to, Index to_stride);

// The version of the matmul library, and the instruction set that it uses on this machine.
std::string matmul_library();

// A single-threaded matmul for convolutions. Unlike a library's matmul, it reads its left operand
// and writes its result through tables of offsets, so image patches need not be copied into a
// matrix. Its right operand must already be packed.

constexpr int kTileRows = 6;

// Offsets that are evenly spaced, unless a table lists them.
struct Offsets {
  LEARNER_KERNEL Index operator[](Index i) const { return table != nullptr ? table[i] : i * step; }

  Index step = 0;
  const Index* table = nullptr;
};

// y[y_rows[m] + n] = the sum over k of a[a_rows[m] + a_depths[k]] * b(k, n).
struct TileMatMul {
  MatMulSize size;
  const float* a;
  Offsets a_rows, a_depths;
  // Panels of columns, one after another. Each has a row of TileKernel::panel values for each k.
  const float* b;
  float* y;
  Offsets y_rows;
  bool adds = false;  // Accumulates into y, whose rows may then overlap.
  Epilogue epilogue = {};
  // Each float of `a` and `b` is two bf16 values, for two steps of k. With AVX-512 that needs a
  // processor with bf16 instructions.
  bool has_pairs = false;
  // If nonzero, `b` is stored in rows instead of panels, and each row ends on a whole vector.
  Index b_stride = 0;
};

struct Bf16Rows {
  const ops::Bf16* values;
  Offsets starts;
  Index rows, columns;
};

struct TileKernel {
  Index packed_floats(Index depth, Index columns) const { return depth * round_up(columns, panel); }
  // Packs `b` into panels. The padding after its last column does not affect any result.
  void pack(MatrixView b, Index depth, Index columns, float* panels) const;

  Index panel;
  void (*multiply)(const TileMatMul&);
  void (*copy_rows)(MatrixView from, Index rows, Index columns, float* to, Index stride);
  // Interleaves each two rows into one row of pairs. An odd last row is paired with zeros.
  void (*pair_rows)(const Bf16Rows& from, float* to, Index stride);
  void (*to_bf16)(const float* from, Index count, ops::Bf16* to);
};

const TileKernel& tile_kernel(InstructionSet instructions);

bool add_tile_kernel(InstructionSet instructions, TileKernel kernel);

}  // namespace learner::backend::cpu
