#pragma once

// cuBLAS, cuDNN and NCCL are opened at their first use, so that the program starts without them.

#include <string>

namespace learner::backend::cuda {

// Of the library that the name's first letters show. Throws if either is missing.
void* find_function(const std::string& name);

// Why cuBLAS or cuDNN cannot be used, or nothing.
std::string missing_library();

// As in 22809. Throws if NCCL cannot be used, which one rank does without.
int nccl_version();

}  // namespace learner::backend::cuda

// The second step spells the name that the library exports, which a header's macro may change.
#define LEARNER_LOADED(function) LEARNER_LOADED_AS(function)
#define LEARNER_LOADED_AS(function)                                    \
  ([] {                                                                \
    static const auto found = reinterpret_cast<decltype(&(function))>( \
        ::learner::backend::cuda::find_function(#function));           \
    return found;                                                      \
  }())
