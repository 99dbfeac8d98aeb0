#include "cpu/tile_product.hpp"

#include <algorithm>
#include <array>

namespace learner::cpu {
namespace {

std::array<TileKernel, kInstructionSets> kernels;

}  // namespace

void TileKernel::pack(MatrixView b, Index depth, Index columns, float* panels) const {
  for (Index first = 0; first < columns; first += panel) {
    const Index width = std::min(panel, columns - first);
    float* to = panels + first * depth;
    b.is_transposed ? transpose({b.values + first * b.stride, b.stride}, width, depth, to, panel)
                    : copy_rows({b.values + first, b.stride}, depth, width, to, panel);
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
