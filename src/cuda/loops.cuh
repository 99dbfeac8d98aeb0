#pragma once

// A GPU's loops for the functors of ops/launch.hpp. Every sum has a fixed order, without atomics.
// Kernels start through `Grid`, so that a test can run these very loops on emulated threads.

#include "ops/launch.hpp"

namespace learner::cuda {

constexpr int kWarp = 32;
constexpr int kWarps = 8;
constexpr int kThreads = kWarp * kWarps;
constexpr unsigned kAllLanes = 0xffffffff;

__device__ inline int lane() { return static_cast<int>(threadIdx.x) % kWarp; }
__device__ inline int warp() { return static_cast<int>(threadIdx.x) / kWarp; }
__device__ inline Index first_of_thread() { return Index{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline Index threads_in_grid() { return Index{gridDim.x} * kThreads; }

// Every lane gets the same bits.
template <class T>
__device__ T warp_sum(T value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// Adds up, for each lane, the sums of that lane in all the block's warps. Warp 0 gets the result.
template <class T, int N>
__device__ void sum_over_warps(ops::Sums<T, N>& sums) {
  __shared__ T shared[N][kWarps][kWarp];
  for (int k = 0; k < N; ++k) shared[k][warp()][lane()] = sums[k];
  __syncthreads();
  if (warp() != 0) return;
  for (int k = 0; k < N; ++k) {
    for (int other = 1; other < kWarps; ++other) sums[k] += shared[k][other][lane()];
  }
}

// Thread 0 gets the result.
template <class T, int N>
__device__ void sum_over_block(ops::Sums<T, N>& sums) {
  sum_over_warps(sums);
  for (int k = 0; k < N; ++k) sums[k] = warp_sum(sums[k]);
}

template <class F>
__global__ void map_values(Index count, F f) {
  for (Index i = first_of_thread(); i < count; i += threads_in_grid()) ops::call<float>(f, i);
}

// Adjacent threads take adjacent values, whatever the length of a row. A thread divides only once.
template <class F>
__global__ void map_matrix(Index rows, std::uint32_t columns, F f) {
  const auto first = static_cast<std::uint32_t>(first_of_thread());
  const auto stride = static_cast<std::uint32_t>(threads_in_grid());
  const std::uint32_t row_step = stride / columns;
  const std::uint32_t column_step = stride % columns;
  std::uint32_t column = first % columns;
  for (Index row = first / columns; row < rows; row += row_step) {
    ops::call<float>(f, row, Index{column});
    column += column_step;
    if (column >= columns) {
      column -= columns;
      ++row;
    }
  }
}

// A warp walks a row.
struct Team {
  __device__ static bool leads() { return lane() == 0; }

  template <class G>
  __device__ void each(const G& visit) const {
    for (Index column = lane(); column < columns; column += kWarp) visit(0.0F, column);
  }

  template <class G>
  __device__ float sum(const G& term) const {
    float total = 0;
    for (Index column = lane(); column < columns; column += kWarp) total += term(0.0F, column);
    return warp_sum(total);
  }

  template <class G>
  __device__ float max(const G& term) const {
    float largest = -FLT_MAX;
    for (Index column = lane(); column < columns; column += kWarp) {
      largest = fmaxf(largest, term(0.0F, column));
    }
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    }
    return largest;
  }

  Index columns;
};

template <class F>
__global__ void map_rows(Index rows, Index columns, F f) {
  const Index stride = Index{gridDim.x} * kWarps;
  for (Index row = Index{blockIdx.x} * kWarps + warp(); row < rows; row += stride) {
    f(Team{columns}, row);
  }
}

template <class F>
__global__ void sum_values(Index count, float* partials, F f) {
  ops::Sums<float, F::kSums> sums{};
  for (Index i = first_of_thread(); i < count; i += threads_in_grid()) {
    const auto terms = ops::call<float>(f, i);
    for (int k = 0; k < F::kSums; ++k) sums[k] += terms[k];
  }
  sum_over_block(sums);
  if (threadIdx.x != 0) return;
  for (int k = 0; k < F::kSums; ++k) partials[blockIdx.x * F::kSums + k] = sums[k];
}

template <class F>
__global__ void finish_values(Index blocks, const float* partials, F f) {
  ops::Sums<double, F::kSums> sums{};
  for (Index block = threadIdx.x; block < blocks; block += kThreads) {
    for (int k = 0; k < F::kSums; ++k) sums[k] += partials[block * F::kSums + k];
  }
  sum_over_block(sums);
  if (threadIdx.x == 0) f.finish(sums);
}

// Block (x, y) sums a warp's width of columns over the y-th block of rows.
template <class F>
__global__ void sum_columns(Index rows, Index columns, float* partials, F f) {
  const Index column = Index{blockIdx.x} * kWarp + lane();
  const Index block = blockIdx.y;
  const Index end = column < columns ? rows * (block + 1) / gridDim.y : 0;
  ops::Sums<float, F::kSums> sums{};
  for (Index row = rows * block / gridDim.y + warp(); row < end; row += kWarps) {
    const auto terms = ops::call<float>(f, row, column);
    for (int k = 0; k < F::kSums; ++k) sums[k] += terms[k];
  }
  sum_over_warps(sums);
  if (warp() != 0 || column >= columns) return;
  for (int k = 0; k < F::kSums; ++k) partials[(block * F::kSums + k) * columns + column] = sums[k];
}

template <class F>
__global__ void finish_columns(Index blocks, Index columns, const float* partials, F f) {
  const Index column = Index{blockIdx.x} * kWarp + lane();
  ops::Sums<double, F::kSums> sums{};
  for (Index block = warp(); block < blocks && column < columns; block += kWarps) {
    for (int k = 0; k < F::kSums; ++k)
      sums[k] += partials[(block * F::kSums + k) * columns + column];
  }
  sum_over_warps(sums);
  if (warp() == 0 && column < columns) f.finish(column, sums);
}

// grid.launch(x, y, kernel, arguments...) starts x * y blocks of kThreads. A map starts at most
// Grid::kMostBlocks.
template <class Grid>
class Launcher {
 public:
  Launcher(Grid grid, std::byte* scratch)
      : grid_(grid), partials_(reinterpret_cast<float*>(scratch)) {}

  template <class F>
  void map(Index count, const F& f) const {
    grid_.launch(blocks_for(count, kThreads), 1, map_values<F>, count, f);
  }

  template <class F>
  void map(Index rows, Index columns, const F& f) const {
    grid_.launch(blocks_for(rows * columns, kThreads), 1, map_matrix<F>, rows,
                 static_cast<std::uint32_t>(columns), f);
  }

  template <class F>
  void for_rows(Index rows, Index columns, const F& f) const {
    grid_.launch(blocks_for(rows, kWarps), 1, map_rows<F>, rows, columns, f);
  }

  template <class F>
  void reduce_all(Index count, const F& f) const {
    const Index blocks = ops::full_reduction_blocks(count);
    grid_.launch(blocks, 1, sum_values<F>, count, partials_, f);
    grid_.launch(1, 1, finish_values<F>, blocks, partials_, f);
  }

  template <class F>
  void reduce_columns(Index rows, Index columns, const F& f) const {
    const Index blocks = ops::column_reduction_blocks(rows);
    const auto tiles = divide_up<Index>(columns, kWarp);
    grid_.launch(tiles, blocks, sum_columns<F>, rows, columns, partials_, f);
    grid_.launch(tiles, 1, finish_columns<F>, blocks, columns, partials_, f);
  }

 private:
  static Index blocks_for(Index items, Index items_per_block) {
    return std::clamp<Index>(divide_up(items, items_per_block), 1, Grid::kMostBlocks);
  }

  Grid grid_;
  float* partials_;
};

}  // namespace learner::cuda
