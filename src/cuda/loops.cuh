#pragma once

// A GPU's loops for the functors of ops/launch.hpp. Every sum has a fixed order, without atomics.
// A thread takes a Pack of adjacent values where it can, for loads and stores of 16 bytes.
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

// The sum over the lanes that are a multiple of `spacing` apart. All of them get the same bits.
template <class T>
__device__ T warp_sum(T value, int spacing = 1) {
  for (int distance = kWarp / 2; distance >= spacing; distance /= 2) {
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

template <class F, class... Indices>
using Widest = std::conditional_t<ops::kTakesLanes<F, Indices...>, ops::Pack, float>;

// Calls visit(V, i) for this thread's share of whole Vs, and visit(float, i) for that of the rest.
template <class V, class Visit>
__device__ void for_own_values(Index count, const Visit& visit) {
  constexpr Index kLanes = ops::kLanes<V>;
  const Index whole = count / kLanes * kLanes;
  for (Index i = first_of_thread() * kLanes; i < whole; i += threads_in_grid() * kLanes)
    visit(V{}, i);
  if (whole + first_of_thread() < count) visit(0.0F, whole + first_of_thread());
}

template <class F>
__global__ void map_values(Index count, F f) {
  for_own_values<Widest<F, Index>>(count, [&]<class V>(V, Index i) { ops::call<V>(f, i); });
}

// Adjacent threads take adjacent values, whatever the length of a row. A thread divides only once.
// `columns` counts Vs.
template <class V, class F>
__global__ void map_matrix(Index rows, std::uint32_t columns, F f) {
  const auto first = static_cast<std::uint32_t>(first_of_thread());
  const auto stride = static_cast<std::uint32_t>(threads_in_grid());
  const std::uint32_t row_step = stride / columns;
  const std::uint32_t column_step = stride % columns;
  std::uint32_t column = first % columns;
  for (Index row = first / columns; row < rows; row += row_step) {
    ops::call<V>(f, row, Index{column} * ops::kLanes<V>);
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
  for_own_values<Widest<F, Index>>(count, [&]<class V>(V, Index i) {
    const auto terms = ops::call<V>(f, i);
    for (int k = 0; k < F::kSums; ++k) {
      for (int j = 0; j < ops::kLanes<V>; ++j) sums[k] += ops::lane_of(terms[k], j);
    }
  });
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

// Block (x, y) sums `across` Vs of columns over the y-th block of rows. That is a power of two up
// to a warp's width; where it is less, a warp takes several rows at once. With four
// blocks on a multiprocessor, an H100 runs the most that there are in one wave.
template <class V, class F>
__global__ void __launch_bounds__(kThreads, 4)
    sum_columns(Index rows, Index columns, int across, float* partials, F f) {
  constexpr int kLanes = ops::kLanes<V>;
  const Index column = (Index{blockIdx.x} * across + lane() % across) * kLanes;
  const Index block = blockIdx.y;
  const Index end = column < columns ? rows * (block + 1) / gridDim.y : 0;
  const int row_step = kThreads / across;
  ops::Sums<float, F::kSums * kLanes> sums{};
  for (Index row = rows * block / gridDim.y + threadIdx.x / across; row < end; row += row_step) {
    const auto terms = ops::call<V>(f, row, column);
    for (int k = 0; k < F::kSums * kLanes; ++k)
      sums[k] += ops::lane_of(terms[k / kLanes], k % kLanes);
  }
  sum_over_warps(sums);
  if (warp() != 0) return;
  for (int k = 0; k < F::kSums * kLanes; ++k) {
    const float sum = warp_sum(sums[k], across);
    if (lane() >= across || column >= columns) continue;
    partials[(block * F::kSums + k / kLanes) * columns + column + k % kLanes] = sum;
  }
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
    grid_.launch(blocks_for(count, Index{kThreads} * ops::kLanes<Widest<F, Index>>), 1,
                 map_values<F>, count, f);
  }

  template <class F>
  void map(Index rows, Index columns, const F& f) const {
    if (columns % ops::kPackLanes == 0) return map_as<Widest<F, Index, Index>>(rows, columns, f);
    map_as<float>(rows, columns, f);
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
    if (columns % ops::kPackLanes == 0) {
      sum_columns_as<Widest<F, Index, Index>>(blocks, rows, columns, f);
    } else {
      sum_columns_as<float>(blocks, rows, columns, f);
    }
    grid_.launch(divide_up<Index>(columns, kWarp), 1, finish_columns<F>, blocks, columns, partials_,
                 f);
  }

 private:
  template <class V, class F>
  void map_as(Index rows, Index columns, const F& f) const {
    const Index items = columns / ops::kLanes<V>;
    grid_.launch(blocks_for(rows * items, kThreads), 1, map_matrix<V, F>, rows,
                 static_cast<std::uint32_t>(items), f);
  }

  template <class V, class F>
  void sum_columns_as(Index blocks, Index rows, Index columns, const F& f) const {
    const Index items = columns / ops::kLanes<V>;
    int across = kWarp;
    while (across / 2 >= items) across /= 2;
    grid_.launch(divide_up<Index>(items, across), blocks, sum_columns<V, F>, rows, columns, across,
                 partials_, f);
  }
  static Index blocks_for(Index items, Index items_per_block) {
    return std::clamp<Index>(divide_up(items, items_per_block), 1, Grid::kMostBlocks);
  }

  Grid grid_;
  float* partials_;
};

}  // namespace learner::cuda
