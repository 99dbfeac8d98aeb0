#include "backend/cpu/matmul.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace learner::backend::cpu {
namespace {

std::array<TileKernel, kInstructionSets> kernels;

template <class Bits, class T>
bool have_only_signs(const T* values, Index count) {
  for (Index first = 0; first < count; first += kLine) {
    Bits bits = 0;
#pragma omp simd reduction(| : bits)
    for (Index i = first; i < std::min(first + kLine, count); ++i)
      bits |= std::bit_cast<Bits>(values[i]);
    if (static_cast<Bits>(bits << 1) != 0) return false;
  }
  return true;
}

}  // namespace

bool are_zeros(const float* values, Index count) {
  return have_only_signs<std::uint32_t>(values, count);
}
bool are_zeros(const ops::Bf16* values, Index count) {
  return have_only_signs<std::uint16_t>(values, count);
}

void TileKernel::pack(MatrixView b, Index depth, Index columns, float* panels,
                      const Terms& terms) const {
  if (!b.is_transposed)
    return copy_rows({b, depth, columns, panels, panel, panel, depth * panel, terms});
  if (terms.count == 1) {
    for (Index column = 0; column < columns; column += panel)
      transpose({b.values + terms.all[0].offset + column * b.stride, b.stride},
                std::min(panel, columns - column), depth, panels + column * depth, panel);
    return;
  }
  constexpr Index kColumns = 16;
  constexpr Index kDepth = 256;
  alignas(compiler::kAlignment) std::array<float, kColumns * kDepth> sums;
  const Index strip = std::min(panel, kColumns);
  for (Index column = 0; column < columns; column += strip) {
    const Index width = std::min(strip, columns - column);
    for (Index k = 0; k < depth; k += kDepth) {
      const Index length = std::min(kDepth, depth - k);
      copy_rows({.from = {b.values + column * b.stride + k, b.stride},
                 .rows = width,
                 .columns = length,
                 .to = sums.data(),
                 .to_stride = kDepth,
                 .terms = terms});
      transpose({sums.data(), kDepth}, width, length,
                panels + (column / panel * depth + k) * panel + column % panel, panel);
    }
  }
}

const TileKernel& tile_kernel(InstructionSet instructions) {
  return kernels.at(static_cast<std::size_t>(instructions));
}

bool add_tile_kernel(InstructionSet instructions, const TileKernel& kernel) {
  kernels.at(static_cast<std::size_t>(instructions)) = kernel;
  return true;
}

}  // namespace learner::backend::cpu
