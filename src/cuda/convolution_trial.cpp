#include "cuda/convolution_trial.hpp"

#include <algorithm>
#include <cmath>

#include "ops/values.hpp"
#include "runtime/random_values.hpp"

namespace learner::cuda {
namespace {

constexpr Index kRuns = 32;
constexpr Index kValuesInRun = 4096;
// Of the largest value. Rounding to bf16 before and after a bias explains up to 0.008.
constexpr float kMostDifference = 0.02F;

}  // namespace

ConvolutionTrial::ConvolutionTrial(Device& device, const ops::Convolution& op,
                                   const Arguments& arguments)
    : device_(device) {
  const ops::Convolution::Form& form = op.form;
  const ops::Convolution::Operands at = op.operands(arguments);
  inputs_ = {{{at.y, form.y_type()}, element_count(form.y)},  // In the order of the directions.
             {{at.x, form.x_type()}, element_count(form.x)},
             {{at.w, form.w_type()}, element_count(form.w)}};
  const auto written = inputs_.begin() + static_cast<int>(form.direction);
  result_ = *written;
  inputs_.erase(written);
  if (form.adds_bias) inputs_.push_back({{at.bias, form.y_type()}, form.y[1]});
  for (const Tensor& input : inputs_) {
    const bool has_room = static_cast<Index>(input.bytes()) <= device.free_bytes();
    copies_.push_back(
        device.allocate(input.bytes(), has_room ? MemoryKind::device : MemoryKind::pinned));
    device.copy(StreamId::compute, copies_.back().get(), input.operand.data, input.bytes());
  }
  for (const Tensor& input : inputs_) fill_with_random_values(device, input.operand, input.count);
}

std::vector<float> ConvolutionTrial::read_result(Index first, Index count) {
  const ElementType type = result_.operand.type;
  std::vector<std::byte> bytes(count * size_of(type));
  device_.copy(StreamId::compute, bytes.data(),
               static_cast<std::byte*>(result_.operand.data) + first * size_of(type), bytes.size());
  device_.synchronize();
  const ops::In stored(Arguments::Operand{bytes.data(), type});
  std::vector<float> values(count);
  for (Index i = 0; i < count; ++i) values[i] = ops::load<float>(stored + i);
  return values;
}

std::vector<float> ConvolutionTrial::sample_result(const Kernel& way) {
  device_.clear(StreamId::compute, static_cast<std::byte*>(result_.operand.data), result_.bytes());
  way();
  if (result_.count <= kRuns * kValuesInRun) return read_result(0, result_.count);
  std::vector<float> sample;
  for (Index run = 0; run < kRuns; ++run) {
    const std::vector<float> values =
        read_result((result_.count - kValuesInRun) * run / (kRuns - 1), kValuesInRun);
    sample.insert(sample.end(), values.begin(), values.end());
  }
  return sample;
}

bool ConvolutionTrial::keeps_nan(const Kernel& way) {
  const Tensor& bias = inputs_.back();
  float nan = 0;
  ops::store(ops::Out(Arguments::Operand{&nan, bias.operand.type}), NAN);
  device_.copy(StreamId::compute, bias.operand.data, &nan, size_of(bias.operand.type));
  way();
  const bool is_kept = std::isnan(read_result(0, 1).front());
  fill_with_random_values(device_, bias.operand, bias.count);
  return is_kept;
}

void ConvolutionTrial::restore_operands() {
  for (std::size_t i = 0; i < inputs_.size(); ++i)
    device_.copy(StreamId::compute, inputs_[i].operand.data, copies_[i].get(), inputs_[i].bytes());
  device_.synchronize();
}

bool agree(const std::vector<float>& some, const std::vector<float>& others) {
  float largest = 0;
  for (const float value : some) largest = std::max(largest, std::abs(value));
  return std::isfinite(largest) && std::ranges::equal(some, others, [&](float a, float b) {
           return std::abs(a - b) <= kMostDifference * largest;
         });
}

}  // namespace learner::cuda
