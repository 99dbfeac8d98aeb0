#pragma once

// Our own kernels for a 2-D convolution with one filter for each channel. cuDNN's precompiled
// engines reach a twentieth of the memory's speed there.

#include "ops/convolution.hpp"
#include "runtime/device.hpp"

namespace learner::cuda {

struct Queue;

inline bool is_depthwise(const ops::Convolution::Form& form) {
  return form.x.size() == 4 && form.w[1] == 1 && form.x[1] == form.y[1];
}

constexpr Index kMostPartialSums = Index{1} << 17;

// Enough for the filters in fp32, and for the partial sums of their gradient.
inline std::size_t depthwise_workspace(const ops::Convolution::Form& form) {
  return std::max(element_count(form.w), kMostPartialSums) * 3 * sizeof(float);
}

// Without the bias and the ReLU.
Kernel prepare_depthwise(const ops::Convolution::Form& form, const Arguments& arguments,
                         const Queue& queue);

}  // namespace learner::cuda
