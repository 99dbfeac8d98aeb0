#pragma once

// Marks arithmetic that both devices run. It is always inlined, so that no copy compiled for one
// instruction set can be picked by the linker for another.
#ifdef __CUDACC__
#define LEARNER_KERNEL __host__ __device__ __forceinline__
#else
#define LEARNER_KERNEL [[gnu::always_inline]] inline
#endif
