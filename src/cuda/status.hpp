#pragma once

#include <cuda_runtime_api.h>

namespace learner::cuda {

// Throws an Error that names `call`, unless it succeeded.
void check(cudaError_t status, const char* call);

}  // namespace learner::cuda
