#include "cpu/tile_product.hpp"

#include "cpu/width.hpp"

namespace learner::cpu {
namespace {

using ops::load;
using ops::store;
using Lanes = ops::Vector<float, kWidth>;

// A tile's sums fill three quarters of the registers.
constexpr int kRows = 6;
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
  Index depth;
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

template <int kVectors>
[[gnu::noinline]] void multiply_tile(const Tile& tile, const float* b, Index column,
                                     Index columns) {
  Lanes sums[kRows][kVectors] = {};
  const float* a[kRows];
  for (int row = 0; row < kRows; ++row) a[row] = tile.a[row];
#pragma GCC unroll 2
  for (Index k = 0; k < tile.depth; ++k, b += kPanel) {
    const Index offset = tile.depths[k];
    Lanes right[kVectors];
    for (int v = 0; v < kVectors; ++v) right[v] = load<Lanes>(b + Index{v} * kWidth);
    for (int row = 0; row < kRows; ++row) {
      for (int v = 0; v < kVectors; ++v) sums[row][v] += a[row][offset] * right[v];
    }
  }
  const Tile own = tile;  // No store can change a copy.
  if (own.rows == kRows && columns == Index{kVectors} * kWidth) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      for (int v = 0; v < kVectors; ++v)
        finish(own, own.y[row], column + Index{v} * kWidth, sums[row][v]);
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
void multiply_panel(const Tile& tile, const float* b, Index column, Index columns) {
  if constexpr (kVectors > 1) {
    if (columns <= Index{kVectors - 1} * kWidth) {
      return multiply_panel<kVectors - 1>(tile, b, column, columns);
    }
  }
  multiply_tile<kVectors>(tile, b, column, columns);
}

Index least(Index a, Index b) { return a < b ? a : b; }

// Values of `a` that are far apart along the depth would evict each other from the cache.
void gather_rows(Tile& tile, const Index* depths, float* gathered) {
  for (Index k = 0; k < tile.depth; ++k) {
    for (int row = 0; row < kRows; ++row) gathered[k * kRows + row] = tile.a[row][depths[k]];
  }
  for (int row = 0; row < kRows; ++row) tile.a[row] = gathered + row;
}

void multiply_block(const TileProduct& p, Tile tile, Index first_k, Index first_column,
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
      multiply_panel<kMostVectors>(tile, p.b + column * p.size.depth + first_k * kPanel, column,
                                   least(kPanel, end_column - column));
    }
  }
}

void multiply_tiles(const TileProduct& p) {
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
      tile.adds = p.adds || slab > 0;
      if (slab + 1 == slabs) tile.epilogue = p.epilogue;
      for (Index k = 0; k < tile.depth; ++k) depths[k] = p.a_depths[first_k + k];
      multiply_block(p, tile, first_k, panels * block / blocks * kPanel,
                     least(columns, panels * (block + 1) / blocks * kPanel));
    }
  }
}

[[maybe_unused]] const bool kAdded = add_tile_kernel(kInstructions, {kPanel, multiply_tiles});

}  // namespace
}  // namespace learner::cpu
