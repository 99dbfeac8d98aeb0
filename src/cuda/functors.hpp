#pragma once

#include <cuda_runtime_api.h>

#include <typeinfo>

#include "graph/op.hpp"

namespace learner::cuda {

// Where a kernel goes.
struct Queue {
  cudaStream_t stream;
  int multiprocessors;
};

using RunFunctors = void (*)(const Op&, const Arguments&, const Queue&);

RunFunctors find_functors(const Op& op);

void add_functors(const std::type_info& op, RunFunctors run);

}  // namespace learner::cuda
