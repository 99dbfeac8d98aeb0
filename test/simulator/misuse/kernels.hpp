#pragma once

#include <cuda_runtime_api.h>

// Each thread adds 1 to its value.
void add(cudaStream_t stream, unsigned threads, float* values);

// In one load of 16 bytes.
void copy_four(cudaStream_t stream, const float* from, float* to);

// Thread i of 64 writes 63 - i, which it gets from that thread through shared memory.
void share(cudaStream_t stream, unsigned threads, float* values, unsigned threads_at_barrier);
