#pragma once

#include <cuda_runtime_api.h>

#include "runtime/device.hpp"

namespace learner::cuda {

// Work that is launched as one CUDA graph from its second run on. The first run is plain, so that
// the libraries load their kernels and NCCL connects, which a capture does not allow.
class CapturedWork : Immovable {
 public:
  // NCCL wants all ranks to capture or none, so only a lone rank may go on if it fails.
  CapturedWork(Kernel work, cudaStream_t stream, bool is_alone)
      : work_(std::move(work)), stream_(stream), is_alone_(is_alone) {}

  void launch();

 private:
  void capture();

  const Kernel work_;
  cudaStream_t stream_;
  const bool is_alone_;
  std::size_t launches_ = 0;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

}  // namespace learner::cuda
