#pragma once

#include <functional>
#include <optional>
#include <string>

#include "compiler/ops/convolution.hpp"

namespace learner::backend::cpu {

// Runs on the calling thread and its compute threads, and returns when it is done.
using Work = std::function<void()>;

// One implementation of one convolution, made for the current number of compute threads.
struct ConvolutionKernel {
  std::string name;
  std::size_t scratch_bytes;
  std::function<Work(const ops::Convolution::Operands&, std::byte* scratch)> bind;
};

// The operands of one of the project's own kernels. In bf16, each float holds a pair of values.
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

// Chooses the kernel of each convolution and matmul.

// How bf16 matmuls and convolutions run. The results differ only in the order of the sums.
enum class Bf16Arithmetic {
  native,    // Uses bf16 instructions, if the CPU has them and they are faster.
  via_fp32,  // Converts the operands to fp32.
};

struct GemmKernel {
  std::string name;  // Such as "Winograd" or "jit:avx2".
  std::size_t scratch_bytes;
  std::function<Work(const compiler::Arguments&)> bind;
};

// Returns nothing for other ops. The kernel is valid for the current number of compute threads.
std::optional<GemmKernel> gemm_kernel(const compiler::Op& op,
                                      Bf16Arithmetic bf16 = Bf16Arithmetic::native);

// The oneDNN kernels that the CPU uses, apart from the fp32 matmul in matmul.hpp.

// In bf16, returns nothing if oneDNN has no kernel, or only its slow reference kernel.
std::optional<ConvolutionKernel> onednn_convolution(const ops::Convolution::Params& params);

// Whether the processor has bf16 multiply instructions that oneDNN may use.
bool has_bf16_instructions();

struct MatMulKernel {
  std::size_t scratch_bytes;
  std::function<Work(const compiler::Arguments&)> bind;
};

// For bf16 operands. Returns nothing if oneDNN has no kernel, or only its slow reference kernel.
std::optional<MatMulKernel> onednn_matmul(const ops::MatMul::Params& params);

std::string onednn_version();

}  // namespace learner::backend::cpu
