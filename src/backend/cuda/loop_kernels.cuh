#pragma once

// A GPU's loops for the functors of compiler/ops/loops.hpp. Every sum has a fixed order, without
// atomics. A thread takes a Pack of adjacent values where it can, for loads and stores of 16 bytes.

#include "compiler/ops/usual_operands.hpp"

namespace learner::backend::cuda {

constexpr int kWarp = 32;
constexpr int kWarps = 8;
constexpr int kThreads = kWarp * kWarps;
// This leaves each thread 64 registers. On an H100, fewer blocks are slower and unrolling gains
// nothing.
constexpr int kBlocksOnMultiprocessor = 4;
constexpr int kFinishedInBlock = 8;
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

// A thread stays in the same columns, so per-column values stay in its registers. `columns` counts
// Packs, and there is one thread for each.
template <class Assumed, class F>
__global__ void __launch_bounds__(kThreads, kBlocksOnMultiprocessor)
    map_columns(Index rows, std::uint32_t columns, F f) {
  Assumed::apply(f);
  const auto thread = static_cast<std::uint32_t>(first_of_thread());
  const std::uint32_t row_step = static_cast<std::uint32_t>(threads_in_grid()) / columns;
  const Index column = Index{thread % columns} * ops::kPackLanes;
  if (thread / columns >= row_step) return;
#pragma unroll 1
  for (Index row = thread / columns; row < rows; row += row_step)
    ops::call<ops::Pack>(f, row, column);
}

// A warp walks a row, or a whole block does.
template <int kMembers>
struct Team {
  __device__ static int member() { return static_cast<int>(threadIdx.x) % kMembers; }
  __device__ static bool leads() { return member() == 0; }

  template <class G>
  __device__ void each(const G& visit) const {
    for (Index column = member(); column < columns; column += kMembers) visit(0.0F, column);
  }

  template <class G>
  __device__ float sum(const G& term) const {
    return reduce(0, term, [](float a, float b) { return a + b; });
  }

  template <class G>
  __device__ float max(const G& term) const {
    return reduce(-FLT_MAX, term, [](float a, float b) { return fmaxf(a, b); });
  }

  // All members get the same bits.
  template <class G, class Join>
  __device__ float reduce(float value, const G& term, const Join& join) const {
    each([&](float lanes, Index column) { value = join(value, term(lanes, column)); });
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      value = join(value, __shfl_xor_sync(kAllLanes, value, distance));
    if constexpr (kMembers > kWarp) {
      __shared__ float of_warps[kWarps];
      if (lane() == 0) of_warps[warp()] = value;
      __syncthreads();
      value = of_warps[0];
      for (int other = 1; other < kWarps; ++other) value = join(value, of_warps[other]);
      __syncthreads();
    }
    return value;
  }

  Index columns;
};

template <int kMembers, class F>
__global__ void map_rows(Index rows, Index columns, F f) {
  for (Index row = first_of_thread() / kMembers; row < rows; row += threads_in_grid() / kMembers)
    f(Team<kMembers>{columns}, row);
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

// Block (x, y) sums `across` Vs of columns over its share of the rows. That is a power of two up to
// a warp's width; where it is less, a warp takes several rows at once. All blocks go from the last
// row to the first, because the cache still holds the end of what the previous op wrote, and the
// next op starts at the beginning.
template <class V, class Assumed, class F>
__global__ void __launch_bounds__(kThreads, kBlocksOnMultiprocessor)
    sum_columns(Index rows, Index columns, int across, float* partials, F f) {
  Assumed::apply(f);
  constexpr int kLanes = ops::kLanes<V>;
  const Index column = (Index{blockIdx.x} * across + lane() % across) * kLanes;
  const Index block = blockIdx.y;
  const int rows_at_once = kThreads / across;
  const Index last = column < columns ? rows - 1 - block * rows_at_once - threadIdx.x / across : -1;
  ops::Sums<float, F::kSums * kLanes> sums{};
#pragma unroll 1
  for (int row = static_cast<int>(last); row >= 0;
       row -= rows_at_once * static_cast<int>(gridDim.y)) {
    const auto terms = ops::call<V>(f, Index{row}, column);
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

// A block takes few columns, so that each thread has few partial sums to wait for.
template <class F>
__global__ void finish_columns(int blocks, Index columns, const float* partials, F f) {
  const Index column = Index{blockIdx.x} * kFinishedInBlock + lane() % kFinishedInBlock;
  const int end = column < columns ? blocks : 0;
  ops::Sums<double, F::kSums> sums{};
#pragma unroll 8
  for (int block = threadIdx.x / kFinishedInBlock; block < end;
       block += kThreads / kFinishedInBlock) {
    for (int k = 0; k < F::kSums; ++k)
      sums[k] += partials[(block * F::kSums + k) * columns + column];
  }
  sum_over_warps(sums);
  if (warp() != 0) return;
  for (int k = 0; k < F::kSums; ++k) sums[k] = warp_sum(sums[k], kFinishedInBlock);
  if (lane() < kFinishedInBlock && column < columns) f.finish(column, sums);
}

}  // namespace learner::backend::cuda
