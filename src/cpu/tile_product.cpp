#include "cpu/tile_product.hpp"

#include <algorithm>
#include <array>

namespace learner::cpu {
namespace {

std::array<TileKernel, kInstructionSets> kernels;

using Four = ops::Vector<float, 4>;

void copy_row(const float* from, Index count, float* to) {
  Index i = 0;
  for (; i + 4 <= count; i += 4) ops::store(to + i, ops::load<Four>(from + i));
  for (; i < count; ++i) to[i] = from[i];
}

}  // namespace

void TileKernel::pack(MatrixView b, Index depth, Index columns, float* panels) const {
  if (columns % panel != 0) {
    std::fill_n(panels + columns / panel * panel * depth, panel * depth, 0.0F);
  }
  if (!b.is_transposed) {
    for (Index k = 0; k < depth; ++k) {
      for (Index first = 0; first < columns; first += panel) {
        copy_row(b.values + k * b.stride + first, std::min(panel, columns - first),
                 panels + first * depth + k * panel);
      }
    }
    return;
  }
  for (Index first = 0; first < columns; first += panel) {
    transpose({b.values + first * b.stride, b.stride}, std::min(panel, columns - first), depth,
              panels + first * depth, panel);
  }
}

const TileKernel& tile_kernel(InstructionSet instructions) {
  return kernels.at(static_cast<std::size_t>(instructions));
}

bool add_tile_kernel(InstructionSet instructions, TileKernel kernel) {
  kernels.at(static_cast<std::size_t>(instructions)) = kernel;
  return true;
}

}  // namespace learner::cpu
