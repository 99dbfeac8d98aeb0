#include "cuda/status.hpp"

#include "base/error.hpp"

namespace learner::cuda {

void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) fail<MachineError>("{} failed: {}", call, cudaGetErrorString(status));
}

}  // namespace learner::cuda
