#pragma once

#include "support/emulated_gpu.hpp"

// CUDA's words, for cuda/loops.cuh.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#define __device__
#define __global__
#define __launch_bounds__(threads, blocks)
#define __shared__ static
#define threadIdx learner::testing::gpu_thread().thread
#define blockIdx learner::testing::gpu_thread().block
#define gridDim learner::testing::gpu_thread().grid
#define __syncthreads learner::testing::gpu_block_barrier
#define __shfl_xor_sync(lanes, value, distance) \
  static_cast<decltype(value)>(learner::testing::gpu_shuffle_xor(value, distance))
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#include "cuda/loops.cuh"

namespace learner::testing {

struct EmulatedGrid {
  // So few that small tensors make the threads loop.
  static constexpr Index kMostBlocks = 2;

  template <class... Parameters>
  void launch(Index x, Index y, void (*kernel)(Parameters...),
              std::type_identity_t<Parameters>... arguments) const {
    run_gpu_grid({static_cast<unsigned>(x), static_cast<unsigned>(y)}, cuda::kThreads,
                 [&] { kernel(arguments...); });
  }
};

template <class Kind>
void run_emulated(const Op& op, const Arguments& arguments) {
  static_cast<const Kind&>(op).run(cuda::Launcher(EmulatedGrid{}, arguments.scratch), arguments);
}

template <class... Kinds>
bool add_kernels(ops::KernelList<Kinds...> /*list*/) {
  (add_emulated(typeid(Kinds), run_emulated<Kinds>), ...);
  return true;
}

}  // namespace learner::testing
