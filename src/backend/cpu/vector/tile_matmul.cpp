#include "backend/cpu/matmul.hpp"
#include "backend/cpu/vector/short_vectors.hpp"

namespace learner::backend::cpu {
namespace {

using ops::load;
using ops::store;
// A tile's sums fill three quarters of the registers.
constexpr int kRows = kTileRows;
constexpr int kMostVectors = kWidth == 16 ? 4 : 2;
constexpr Index kPanel = Index{kMostVectors} * kWidth;
// A tile's rows of `a` stay in the first cache while a block of `b` streams from the second.
constexpr Index kMostDepth = 256;
constexpr Index kBlockFloats = Index{48} << 10;

constexpr Index kFarApart = 64;
constexpr Index kPanelsThatRepayGathering = 8;

struct Tile {
  const float* a[kRows];
  float* y[kRows];
  Index rows;
  const Index* depths;
  Index depth, b_stride;
  bool adds;
  Epilogue epilogue;
};

template <class V>
[[gnu::always_inline]] inline void finish(const Tile& tile, float* y, Index column, V sum) {
  if (tile.adds) sum += load<V>(y + column);
  store(y + column, tile.epilogue(sum, column));
}

void finish_short_row(const Tile& tile, float* y, Index column, Index count, const float* sums) {
  using Four = ops::Vector<float, 4>;
  Index i = 0;
  for (; i + 4 <= count; i += 4) finish(tile, y, column + i, load<Four>(sums + i));
  for (; i < count; ++i) finish(tile, y, column + i, sums[i]);
}

[[gnu::always_inline]] inline void finish_first(const Tile& tile, float* y, Index column,
                                                Index count, Lanes sum) {
  if (tile.adds) sum += load_first(y + column, count);
  if (tile.epilogue.bias != nullptr) sum += load_first(tile.epilogue.bias + column, count);
  store_first(y + column, count, Epilogue{nullptr, tile.epilogue.rectifies}(sum, 0));
}

template <bool kPairs>
[[gnu::always_inline]] inline Lanes add_product(Lanes sum, float a, Lanes b) {
  if constexpr (!kPairs) return sum + a * b;
#ifdef __AVX512F__
  // As an instruction, so that the rest of this file needs only AVX-512.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(_mm512_set1_ps(a)), "v"(b));
  return sum;
#else
  using ops::same_bits;
  const auto left = same_bits<std::uint32_t>(a);
  const auto right = same_bits<Words>(b);
  return sum + same_bits<float>(left << 16) * same_bits<Lanes>(right << 16) +
         same_bits<float>(left & 0xffff0000U) * same_bits<Lanes>(right & 0xffff0000U);
#endif
}

template <bool kPairs, int kVectors>
[[gnu::noinline]] void multiply_tile(const Tile& tile, const float* b, Index column,
                                     Index columns) {
  Lanes sums[kRows][kVectors] = {};
  const float* a[kRows];
  for (int row = 0; row < kRows; ++row) a[row] = tile.a[row];
#pragma GCC unroll 2
  for (Index k = 0; k < tile.depth; ++k, b += tile.b_stride) {
    const Index offset = tile.depths[k];
    Lanes right[kVectors];
    for (int v = 0; v < kVectors; ++v) right[v] = load<Lanes>(b + Index{v} * kWidth);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        sums[row][v] = add_product<kPairs>(sums[row][v], a[row][offset], right[v]);
    }
  }
  const Tile own = tile;  // No store can change a copy.
  constexpr Index kLast = Index{kVectors - 1} * kWidth;
  const bool is_whole = columns == kLast + kWidth;
  if (is_whole || kHasMasks) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      if (row >= own.rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        if (kHasMasks && v == kVectors - 1 && !is_whole) {
          finish_first(own, own.y[row], column + kLast, columns - kLast, sums[row][v]);
        } else {
          finish(own, own.y[row], column + Index{v} * kWidth, sums[row][v]);
        }
      }
    }
    return;
  }
  float spilt[kRows][kVectors * kWidth];
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    for (int v = 0; v < kVectors; ++v) store(spilt[row] + Index{v} * kWidth, sums[row][v]);
  }
  for (Index row = 0; row < own.rows; ++row) {
    finish_short_row(tile, tile.y[row], column, columns, spilt[row]);
  }
}

// With as few vectors as the columns need.
template <int kVectors>
void multiply_panel(const Tile& tile, bool has_pairs, const float* b, Index column, Index columns) {
  if constexpr (kVectors > 1) {
    if (columns <= Index{kVectors - 1} * kWidth) {
      return multiply_panel<kVectors - 1>(tile, has_pairs, b, column, columns);
    }
  }
  has_pairs ? multiply_tile<true, kVectors>(tile, b, column, columns)
            : multiply_tile<false, kVectors>(tile, b, column, columns);
}

Index least(Index a, Index b) { return a < b ? a : b; }

// Values of `a` that are far apart along the depth would evict each other from the cache.
void gather_rows(Tile& tile, const Index* depths, float* gathered) {
  for (Index k = 0; k < tile.depth; ++k) {
    for (int row = 0; row < kRows; ++row) gathered[k * kRows + row] = tile.a[row][depths[k]];
  }
  for (int row = 0; row < kRows; ++row) tile.a[row] = gathered + row;
}

void multiply_block(const TileMatMul& p, Tile tile, Index first_k, Index first_column,
                    Index end_column) {
  const Index* depths = tile.depths;
  const bool gathers = tile.depth > 1 && depths[1] - depths[0] >= kFarApart &&
                       end_column - first_column >= kPanelsThatRepayGathering * kPanel;
  float gathered[kMostDepth * kRows];
  Index gathered_depths[kMostDepth];
  if (gathers) {
    for (Index k = 0; k < tile.depth; ++k) gathered_depths[k] = k * kRows;
    tile.depths = gathered_depths;
  }
  for (Index first_row = 0; first_row < p.size.rows; first_row += kRows) {
    tile.rows = least(kRows, p.size.rows - first_row);
    for (int i = 0; i < kRows; ++i) {
      // A short tile repeats its last row, and does not store that.
      const Index row = first_row + least(i, tile.rows - 1);
      tile.a[i] = p.a + p.a_rows[row];
      tile.y[i] = p.y + p.y_rows[row];
    }
    if (gathers) gather_rows(tile, depths, gathered);
    for (Index column = first_column; column < end_column; column += kPanel) {
      const float* b = p.b + column * (p.b_stride > 0 ? 1 : p.size.depth) + first_k * tile.b_stride;
      multiply_panel<kMostVectors>(tile, p.has_pairs, b, column,
                                   least(kPanel, end_column - column));
    }
  }
}

void multiply_tiles(const TileMatMul& p) {
  const auto [rows, columns, depth] = p.size;
  const Index slabs = divide_up(depth, kMostDepth);
  const Index panels = divide_up(columns, kPanel);
  const Index blocks = divide_up(panels * kPanel * divide_up(depth, slabs), kBlockFloats);
  Index depths[kMostDepth];
  for (Index block = 0; block < blocks; ++block) {
    for (Index slab = 0; slab < slabs; ++slab) {
      const Index first_k = depth * slab / slabs;
      Tile tile{};
      tile.depths = depths;
      tile.depth = depth * (slab + 1) / slabs - first_k;
      tile.b_stride = p.b_stride > 0 ? p.b_stride : kPanel;
      tile.adds = p.adds || slab > 0;
      if (slab + 1 == slabs) tile.epilogue = p.epilogue;
      for (Index k = 0; k < tile.depth; ++k) depths[k] = p.a_depths[first_k + k];
      multiply_block(p, tile, first_k, panels * block / blocks * kPanel,
                     least(columns, panels * (block + 1) / blocks * kPanel));
    }
  }
}

void copy_rows(MatrixView from, Index rows, Index columns, float* to, Index stride) {
  using Four = ops::Vector<float, 4>;
  for (const float* row = from.values; rows > 0; --rows, row += from.stride, to += stride) {
    Index i = 0;
    for (; i + kWidth <= columns; i += kWidth) store(to + i, load<Lanes>(row + i));
    for (; i + 4 <= columns; i += 4) store(to + i, load<Four>(row + i));
    for (; i < columns; ++i) to[i] = row[i];
  }
}

void pair_rows(const Bf16Rows& given, float* to, Index stride) {
  const Bf16Rows from = given;
  for (Index row = 0; row < from.rows; row += 2, to += stride) {
    const bool is_alone = row + 1 == from.rows;
    const ops::Bf16* lower = from.values + from.starts[row];
    const ops::Bf16* upper = is_alone ? lower : from.values + from.starts[row + 1];
    // The rows are too far apart for the processor to foresee.
    const ops::Bf16* later = from.values + from.starts[least(row + 8, from.rows - 1)];
    const ops::Bf16* latest = from.values + from.starts[least(row + 9, from.rows - 1)];
    const auto pair = [&](Index i, Index count) {
      __builtin_prefetch(later + i);
      __builtin_prefetch(latest + i);
      const Words pairs = load_first(lower + i, count) | load_first(upper + i, count) << 16;
      store_first(to + i, count, ops::same_bits<Lanes>(is_alone ? pairs & 0xffffU : pairs));
    };
    Index i = 0;
    for (; i + kWidth <= from.columns; i += kWidth) pair(i, kWidth);
    if (i < from.columns) pair(i, from.columns - i);
  }
}

void to_bf16(const float* from, Index count, ops::Bf16* to) {
  Index i = 0;
  for (; i + kWidth <= count; i += kWidth) store(to + i, load<Lanes>(from + i));
  for (; i < count; ++i) store(to + i, from[i]);
}

[[maybe_unused]] const bool kAddedTiles =
    add_tile_kernel(kInstructions, {kPanel, multiply_tiles, copy_rows, pair_rows, to_bf16});

}  // namespace
}  // namespace learner::backend::cpu
