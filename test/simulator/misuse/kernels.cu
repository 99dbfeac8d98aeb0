#include "kernels.hpp"

__global__ void add_kernel(float* values, float more) { values[threadIdx.x] += more; }

__global__ void copy_four_kernel(const float* from, float* to) {
  *reinterpret_cast<float4*>(to) = *reinterpret_cast<const float4*>(from);
}

__global__ void __launch_bounds__(64) share_kernel(float* values, unsigned threads_at_barrier) {
  __shared__ float shared[64];
  shared[threadIdx.x] = static_cast<float>(threadIdx.x);
  if (threadIdx.x < threads_at_barrier) __syncthreads();
  values[threadIdx.x] = shared[63 - threadIdx.x];
}

void add(cudaStream_t stream, unsigned threads, float* values) {
  add_kernel<<<1, threads, 0, stream>>>(values, 1);
}

void copy_four(cudaStream_t stream, const float* from, float* to) {
  copy_four_kernel<<<1, 1, 0, stream>>>(from, to);
}

void share(cudaStream_t stream, unsigned threads, float* values, unsigned threads_at_barrier) {
  share_kernel<<<1, threads, 0, stream>>>(values, threads_at_barrier);
}
