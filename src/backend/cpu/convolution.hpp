#pragma once

#include <functional>
#include <optional>
#include <string>

#include "compiler/ops/convolution.hpp"

namespace learner::backend::cpu {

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
  return round_up<Index>(count, compiler::kAlignment / sizeof(float));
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

// Chooses the kernel of each convolution and matrix product.

// How products of bf16 run. The results differ only in the order of the sums.
enum class Bf16Arithmetic {
  native,    // On bf16 instructions, where there are some and a kernel gains from them.
  via_fp32,  // On copies in fp32.
};

struct GemmKernel {
  std::string name;  // Such as "Winograd" or "jit:avx2".
  std::size_t scratch_bytes;
  std::function<Work(const compiler::Arguments&)> bind;
};

// Nothing for any other op. It holds for the current number of compute threads.
std::optional<GemmKernel> gemm_kernel(const compiler::Op& op,
                                      Bf16Arithmetic bf16 = Bf16Arithmetic::native);

// What the CPU asks of oneDNN, beside the products of floats in matrix_product.hpp.

// In bf16, nothing if oneDNN has only a reference kernel, or none.
std::optional<ConvolutionKernel> onednn_convolution(const ops::Convolution::Params& params);

// Whether the processor multiplies bf16, and oneDNN may use that.
bool has_bf16_instructions();

struct MatMulKernel {
  std::size_t scratch_bytes;
  std::function<Work(const compiler::Arguments&)> bind;
};

// For factors in bf16, with the same condition.
std::optional<MatMulKernel> onednn_matmul(const ops::MatMul::Params& params);

std::string onednn_version();

}  // namespace learner::backend::cpu
