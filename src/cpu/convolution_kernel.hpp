#pragma once

#include <functional>
#include <string>

#include "ops/convolution.hpp"

namespace learner::cpu {

// Runs on the calling thread and its compute threads, and returns when it is done.
using Work = std::function<void()>;

// One way to run one convolution. It was made for the current number of compute threads.
struct ConvolutionKernel {
  std::string name;
  std::size_t scratch_bytes;
  std::function<Work(const ops::Convolution::Operands&, std::byte* scratch)> bind;
};

// The operands of one of the project's own kernels. Under bf16 a float holds a pair of values.
struct FloatOperands {
  float *x, *w, *y;
  const float* bias;
};

inline Index aligned_floats(Index count) {
  return round_up<Index>(count, kAlignment / sizeof(float));
}

// `Own` has scratch_floats() and run(FloatOperands, float* scratch).
template <class Own>
ConvolutionKernel own_kernel(std::string name, const Own& own) {
  const auto bind = [own](const ops::Convolution::Operands& operands, std::byte* scratch) {
    const FloatOperands floats{static_cast<float*>(operands.x), static_cast<float*>(operands.w),
                               static_cast<float*>(operands.y), static_cast<float*>(operands.bias)};
    return [=] { own.run(floats, reinterpret_cast<float*>(scratch)); };
  };
  return {std::move(name), own.scratch_floats() * sizeof(float), bind};
}

}  // namespace learner::cpu
