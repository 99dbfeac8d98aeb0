#pragma once

// Chooses the kernel of each convolution and matrix product.

#include <optional>

#include "cpu/convolution_kernel.hpp"

namespace learner::cpu {

// How products of bf16 run. The results differ only in the order of the sums.
enum class Bf16Products {
  native,   // On bf16 instructions, where there are some and a kernel gains from them.
  widened,  // On copies in fp32.
};

struct ProductKernel {
  std::string name;  // Such as "Winograd" or "jit:avx2".
  std::size_t scratch_bytes;
  std::function<Work(const Arguments&)> bind;
};

// Nothing for any other op. It holds for the current number of compute threads.
std::optional<ProductKernel> product_kernel(const Op& op, Bf16Products bf16 = Bf16Products::native);

}  // namespace learner::cpu
