#pragma once

#include <cuda_runtime_api.h>

#include <typeinfo>

#include "graph/op.hpp"

namespace learner::cuda {

using RunFunctors = void (*)(const Op&, const Arguments&, cudaStream_t);

RunFunctors find_functors(const Op& op);

void add_functors(const std::type_info& op, RunFunctors run);

}  // namespace learner::cuda
