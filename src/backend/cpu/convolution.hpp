#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "backend/cpu/sweep.hpp"
#include "compiler/ops/convolution.hpp"

namespace learner::backend::cpu {

// Runs on the calling thread and its compute threads, and returns when it is done.
using Work = std::function<void()>;

Work in_turn(std::vector<Work> parts);

// One implementation of one convolution, made for the current number of compute threads.
struct ConvolutionKernel {
  std::string name;
  std::size_t scratch_bytes;
  std::function<Work(ops::Convolution::Operands, std::byte* scratch, Neighbours)> bind;
  // For a convolution that has packed filters.
  std::size_t packed_bytes = 0;
  std::function<Work(void* w, std::byte* packed)> bind_packing = {};
  bool takes_feed = false;  // Whether it asks for its input before it reads it.
};

// For a kernel that takes the filters of `moved`, which are the layer's in another arrangement.
// `move` copies the layer's filters there, or their gradient from there.
ConvolutionKernel with_moved_filters(const ConvolutionKernel& kernel,
                                     const ops::Convolution::Params& moved,
                                     const std::function<Work(void* w, std::byte* moved)>& move);

// For a kernel that takes its filters in fp32, whatever their type is.
ConvolutionKernel with_widened_filters(const ops::Convolution::Params& params,
                                       const ConvolutionKernel& kernel);

inline Index operand_values(const ops::Convolution::Params& params) {
  return element_count(params.x) + element_count(params.w) + element_count(params.y);
}

// The operands of one of the project's own kernels. In bf16, each float holds a pair of values.
struct FloatOperands {
  float *x, *w, *y;
  const float* bias;
  Neighbours neighbours;
};

// `Own` has takes_feed(), scratch_floats() and run(FloatOperands, float* scratch). Unless it only
// computes the gradient of the filters, it also has packed_floats() and pack(w, float* packed).
template <class Own>
ConvolutionKernel own_kernel(std::string name, Own made) {
  const auto own = std::make_shared<const Own>(std::move(made));
  const auto bind = [own](const ops::Convolution::Operands& operands, std::byte* scratch,
                          Neighbours neighbours) {
    const FloatOperands floats{static_cast<float*>(operands.x), static_cast<float*>(operands.w),
                               static_cast<float*>(operands.y), static_cast<float*>(operands.bias),
                               neighbours};
    return [=] { own->run(floats, reinterpret_cast<float*>(scratch)); };
  };
  ConvolutionKernel kernel{std::move(name), own->scratch_floats() * sizeof(float), bind};
  kernel.takes_feed = own->takes_feed();
  if constexpr (requires { own->packed_floats(); }) {
    kernel.packed_bytes = own->packed_floats() * sizeof(float);
    kernel.bind_packing = [own](void* w, std::byte* packed) {
      return [=] { own->pack(static_cast<float*>(w), reinterpret_cast<float*>(packed)); };
    };
  }
  return kernel;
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
  std::function<Work(const compiler::Arguments&, Neighbours)> bind;
  std::size_t packed_bytes = 0;  // For a PackFilters. It is 0 if the kernel cannot take them.
  bool takes_feed = false;
};

// For a Convolution, a MatMul or a PackFilters. Returns nothing for other ops. The kernel is valid
// for the current number of compute threads.
std::optional<GemmKernel> gemm_kernel(const compiler::Op& op,
                                      Bf16Arithmetic bf16 = Bf16Arithmetic::native);

// The oneDNN kernels that the CPU uses.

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
// Its version, and the instruction set that it uses on this machine.
std::string onednn_description();

}  // namespace learner::backend::cpu
