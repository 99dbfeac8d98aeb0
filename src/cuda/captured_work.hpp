#pragma once

#include <cuda_runtime_api.h>

#include "runtime/device.hpp"

namespace learner::cuda {

// Work that is launched as one CUDA graph from its second run on. The first run is plain, so that
// the libraries load their kernels and NCCL connects, which a capture does not allow.
class CapturedWork : Immovable {
 public:
  CapturedWork(Kernel work, cudaStream_t stream) : work_(std::move(work)), stream_(stream) {}

  void launch();

 private:
  void capture();

  const Kernel work_;
  cudaStream_t stream_;
  std::size_t launches_ = 0;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

}  // namespace learner::cuda
