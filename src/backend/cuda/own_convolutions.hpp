#pragma once

#include <optional>

#include "backend/cuda/launch.hpp"
#include "backend/runtime/device.hpp"
#include "compiler/ops/convolution.hpp"

namespace learner::backend::cuda {

// Our own kernels for a 2-D convolution with one filter for each channel. cuDNN's precompiled
// engines reach only a twentieth of the memory bandwidth for these.

struct Queue;

inline bool is_depthwise(const ops::Convolution::Params& params) {
  return params.x.size() == 4 && params.w[1] == 1 && params.x[1] == params.y[1];
}

constexpr Index kMostPartialSums = Index{1} << 17;

// Enough for the filters in fp32, and for the partial sums of their gradient.
inline std::size_t depthwise_workspace(const ops::Convolution::Params& params) {
  return std::max(element_count(params.w), kMostPartialSums) * 3 * sizeof(float);
}

// Without the bias and the ReLU.
Kernel prepare_depthwise(const ops::Convolution::Params& params,
                         const compiler::Arguments& arguments, const Queue& queue);

// Tensor cores need a multiple of 8 channels, which a first layer does not have. Folding each
// stride's pixels into the channels, and padding those with zeros, gives an equivalent convolution
// that does: 3 channels under a 7x7 filter at stride 2 become 16 under a 4x4 filter at stride 1.
class SpaceToDepth {
 public:
  // Returns nothing if it does not apply, or if the op's scratch memory has no room for the copies.
  static std::optional<SpaceToDepth> of(const ops::Convolution::Params& params,
                                        const compiler::Arguments& arguments);

  // The equivalent convolution, which has the same bias and ReLU.
  const ops::Convolution::Params& params() const { return folded_; }
  const compiler::Arguments& arguments() const { return folded_arguments_; }

  // The work to do before and after the equivalent convolution.
  void before(const Queue& queue) const;
  void after(const Queue& queue) const;

 private:
  SpaceToDepth(const ops::Convolution::Params& params, const compiler::Arguments& arguments)
      : params_(params), folded_(params), arguments_(arguments), folded_arguments_(arguments) {}

  ops::Convolution::Params params_, folded_;
  compiler::Arguments arguments_, folded_arguments_;
};

}  // namespace learner::backend::cuda
