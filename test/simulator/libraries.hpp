#pragma once

// The functions that dlsym finds in place of those of cuBLAS, cuDNN and NCCL.

#include <map>
#include <string>

namespace learner::simulator {

using Functions = std::map<std::string, void*>;

Functions cublas_functions();
Functions cudnn_functions();
Functions nccl_functions();

// A function of the real cuDNN, which the program has opened by then.
void* real_cudnn_function(const char* name);

}  // namespace learner::simulator

// The cast has the compiler check the replacement against NVIDIA's declaration.
#define LEARNER_STAND_IN(function, replacement) \
  { #function, reinterpret_cast < void*>(static_cast <decltype(&(function))>(replacement)) }
