#pragma once

#include <vector>

#include "ops/convolution.hpp"
#include "runtime/device.hpp"

namespace learner::cuda {

// Runs ways of computing a convolution on seeded operands, at their real addresses, so that the
// results can be compared. The operands may be weights, so it keeps a copy of them.
class ConvolutionTrial : Immovable {
 public:
  ConvolutionTrial(Device& device, const ops::Convolution& op, const Arguments& arguments);

  // Evenly spaced runs of the result's values, from its first to its last.
  std::vector<float> sample_result(const Kernel& way);

  // Whether a NaN gets through the bias and the ReLU, so that divergence shows. cuDNN does not
  // promise that.
  bool keeps_nan(const Kernel& way);

  void restore_operands();

 private:
  struct Tensor {
    std::size_t bytes() const { return count * size_of(operand.type); }

    Arguments::Operand operand;
    Index count;
  };

  std::vector<float> read_result(Index first, Index count);

  Device& device_;
  std::vector<Tensor> inputs_;
  Tensor result_;
  std::vector<Memory> copies_;
};

// Whether two samples differ by no more than rounding.
bool agree(const std::vector<float>& some, const std::vector<float>& others);

}  // namespace learner::cuda
