#include <algorithm>
#include <cstdint>
#include <utility>

#include "cuda/cuda.hpp"
#include "cuda/depthwise.hpp"
#include "ops/matmul.hpp"

namespace learner::cuda {
namespace {

// What cuBLAS recommends for Hopper and later GPUs.
constexpr std::size_t kMatMulWorkspace = std::size_t{32} << 20;
constexpr std::size_t kLeastConvolutionWorkspace = std::size_t{64} << 20;
constexpr std::size_t kMostLeanWorkspace = std::size_t{1} << 30;

// A budget, within which the engine is chosen later. It has room for a padded copy of the operands,
// which tensor cores need when the channels are few or odd; engines for groups take more.
std::size_t convolution_workspace(const ops::Convolution::Form& form, std::size_t most) {
  if (is_depthwise(form)) return depthwise_workspace(form);
  const std::size_t operands =
      (element_count(form.x) + element_count(form.w) + element_count(form.y)) *
      size_of(form.types.factors);
  return std::clamp(form.window.groups > 1 ? 3 * operands : operands + operands / 2,
                    kLeastConvolutionWorkspace, most);
}

template <std::size_t kMostWorkspace>
std::size_t scratch_bytes(const Op& op) {
  if (const auto* convolution = dynamic_cast<const ops::Convolution*>(&op)) {
    return convolution_workspace(convolution->form, kMostWorkspace);
  }
  return dynamic_cast<const ops::MatMul*>(&op) != nullptr ? kMatMulWorkspace
                                                          : op.traits().scratch_bytes;
}

}  // namespace

Target target(Precision precision, bool deterministic) {
  // An A100 in TF32, with PCIe 4, NVLink and 100-gigabit InfiniBand.
  Target target{.scratch_bytes = scratch_bytes<SIZE_MAX>,
                .lean_scratch_bytes = scratch_bytes<kMostLeanWorkspace>,
                .speeds = {.flops = 1e14,
                           .memory_bytes = 1.5e12,
                           .bytes_within_host = 2e11,
                           .bytes_between_hosts = 1.25e10,
                           .bytes_to_host = 2.5e10},
                .precision = precision,
                .convolves_in_one_type = true,
                .has_collectives = true};
  // Otherwise the engines, and so the bits, would depend on how much memory is free.
  if (deterministic) target.scratch_bytes = std::exchange(target.lean_scratch_bytes, nullptr);
  return target;
}

}  // namespace learner::cuda
