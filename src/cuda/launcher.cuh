#pragma once

#include "cuda/functors.hpp"
#include "cuda/loops.cuh"
#include "cuda/status.hpp"

namespace learner::cuda {

struct StreamGrid {
  // Enough to fill any GPU several times. Threads loop over the rest.
  static constexpr Index kMostBlocks = 8192;

  template <class... Parameters>
  void launch(Index x, Index y, void (*kernel)(Parameters...),
              std::type_identity_t<Parameters>... arguments) const {
    const dim3 blocks(static_cast<unsigned>(x), static_cast<unsigned>(y));
    void* addresses[] = {&arguments...};
    check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, dim3(kThreads), addresses,
                           0, stream),
          "cudaLaunchKernel");
  }

  cudaStream_t stream;
};

template <class Kind>
void run_functors(const Op& op, const Arguments& arguments, cudaStream_t stream) {
  static_cast<const Kind&>(op).run(Launcher(StreamGrid{stream}, arguments.scratch), arguments);
}

template <class... Kinds>
bool add_kernels(ops::KernelList<Kinds...> /*list*/) {
  (add_functors(typeid(Kinds), run_functors<Kinds>), ...);
  return true;
}

}  // namespace learner::cuda
