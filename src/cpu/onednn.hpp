#pragma once

// What the CPU asks of oneDNN, beside the products of floats in matrix_product.hpp.

#include <optional>

#include "cpu/convolution_kernel.hpp"
#include "ops/matmul.hpp"

namespace learner::cpu {

// In bf16, nothing if oneDNN has only a reference kernel, or none.
std::optional<ConvolutionKernel> onednn_convolution(const ops::Convolution::Form& form);

// Whether the processor multiplies bf16, and oneDNN may use that.
bool has_bf16_instructions();

struct MatMulKernel {
  std::size_t scratch_bytes;
  std::function<Work(const Arguments&)> bind;
};

// For factors in bf16, with the same condition.
std::optional<MatMulKernel> onednn_matmul(const ops::MatMul::Form& form);

std::string onednn_version();

}  // namespace learner::cpu
