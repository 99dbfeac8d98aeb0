#pragma once

#include <map>
#include <vector>

#include "ops/convolution.hpp"
#include "runtime/device.hpp"

namespace learner::cuda {

// Runs ways of computing a convolution on seeded operands, at their real addresses, so that the
// results can be compared. It keeps a copy of those that hold something, such as weights.
class ConvolutionTrial : Immovable {
 public:
  using Samples = std::map<std::size_t, std::vector<float>>;  // By way.

  ConvolutionTrial(Device& device, const ops::Convolution& op, const Arguments& arguments);

  // Evenly spaced runs of the result's values, from its first to its last.
  std::vector<float> sample_result(const Kernel& way);

  // Wherever the samples differ by more than rounding, the host computes the value, and those that
  // miss it are erased. A vote would not do, since many ways may share a faulty engine.
  void erase_wrong(Samples& samples) const;

  // Whether a NaN gets through the bias and the ReLU, so that divergence shows. cuDNN does not
  // promise that.
  bool keeps_nan(const Kernel& way);

  void restore_operands();

 private:
  // The first three are in the order of the directions that write them.
  enum Role : std::size_t { kY, kX, kW, kBias };

  struct Tensor {
    std::size_t bytes() const { return count * size_of(operand.type); }

    Arguments::Operand operand;
    Index count;
    Memory copy = {};
  };

  std::size_t seed_of(std::size_t role) const;
  void fill(std::size_t role);
  std::vector<float> read_result(Index first, Index count);
  Index sampled_index(Index position) const;
  double exact_result(Index index) const;

  Device& device_;
  const ops::Convolution::Form& form_;
  const std::size_t result_ = static_cast<std::size_t>(form_.direction);
  std::vector<Tensor> tensors_;
};

}  // namespace learner::cuda
