#pragma once

// cuBLAS, cuDNN and NCCL are opened at their first use, so that the program starts without them.

#include <string>

#include "base/error.hpp"

namespace learner::backend::cuda {

// Looks in the library that the name's prefix indicates. Throws if the library or the function is
// missing.
void* find_function(const std::string& name);

// Why cuBLAS or cuDNN cannot be used, or nothing.
std::string missing_library();

// A number such as 22809. Throws if NCCL cannot be used; a single rank does not need it.
int nccl_version();

// For destructors, which must not throw if a library lacks the function that frees a handle.
template <class Release>
void release_quietly(const Release& release) {
  try {
    release();
  } catch (const Error&) {
    // The handle then stays until the process ends.
  }
}

}  // namespace learner::backend::cuda

// The second macro expands the name first, because a header may #define it as the name that the
// library exports.
#define LEARNER_LOADED(function) LEARNER_LOADED_AS(function)
#define LEARNER_LOADED_AS(function)                                    \
  ([] {                                                                \
    static const auto found = reinterpret_cast<decltype(&(function))>( \
        ::learner::backend::cuda::find_function(#function));           \
    return found;                                                      \
  }())
