#pragma once

#include <functional>
#include <string>

#include "ops/convolution.hpp"

namespace learner::cpu {

// Runs on the calling thread and its compute threads, and returns when it is done.
using Work = std::function<void()>;

std::size_t convolution_scratch_bytes(const ops::Convolution& op);

Work prepare_convolution(const ops::Convolution& op, const Arguments& arguments);

// The name of the kernel that it gets, such as "jit:avx2".
std::string convolution_kernel_name(const ops::Convolution& op);

}  // namespace learner::cpu
