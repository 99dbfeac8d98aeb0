#pragma once

#include <optional>

#include "cuda/functors.hpp"
#include "ops/convolution.hpp"

namespace learner::cuda {

// Tensor cores want channels in eights, which a first layer does not have. Folding each stride's
// pixels into the channels, and filling those up with zeros, gives an equal convolution that has:
// 3 channels under a 7x7 filter at stride 2 become 16 under a 4x4 one at stride 1.
class SpaceToDepth {
 public:
  // Nothing if it does not apply, or if the op's scratch memory has no room for the copies.
  static std::optional<SpaceToDepth> of(const ops::Convolution::Form& form,
                                        const Arguments& arguments);

  // Of the equal convolution. It has the same bias and ReLU.
  const ops::Convolution::Form& form() const { return folded_; }
  const Arguments& arguments() const { return folded_arguments_; }

  // What is left to do around it.
  void before(const Queue& queue) const;
  void after(const Queue& queue) const;

 private:
  SpaceToDepth(const ops::Convolution::Form& form, const Arguments& arguments)
      : form_(form), folded_(form), arguments_(arguments), folded_arguments_(arguments) {}

  ops::Convolution::Form form_, folded_;
  Arguments arguments_, folded_arguments_;
};

}  // namespace learner::cuda
