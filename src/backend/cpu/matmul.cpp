#include "backend/cpu/matmul.hpp"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <array>

#include "backend/cpu/convolution.hpp"
#include "base/error.hpp"
#include "compiler/ops/lanes.hpp"

namespace learner::backend::cpu {
namespace {

std::array<TileKernel, kInstructionSets> kernels;

}  // namespace

std::string matmul_library() {
  return fmt::format("oneDNN {} with instruction set {:#x}", onednn_version(),
                     static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

void multiply(MatMulSize size, MatrixView a, MatrixView b, float* y, Index y_stride) {
  const dnnl_status_t status =
      dnnl_sgemm(a.is_transposed ? 'T' : 'N', b.is_transposed ? 'T' : 'N', size.rows, size.columns,
                 size.depth, 1, a.values, a.stride, b.values, b.stride, 0, y, y_stride);
  if (status != dnnl_success) fail("oneDNN's matmul failed with status {}", int{status});
}

void transpose(MatrixView from, Index rows, Index columns, float* to, Index to_stride) {
  using Four = ops::Vector<float, 4>;
  const Index whole_rows = rows / 4 * 4;
  Index column = 0;
  for (; column + 4 <= columns; column += 4) {
    for (Index row = 0; row < whole_rows; row += 4) {
      const auto in = [&](Index i) {
        return ops::load<Four>(from.values + (row + i) * from.stride + column);
      };
      const Four low01 = __builtin_shufflevector(in(0), in(1), 0, 4, 1, 5);
      const Four high01 = __builtin_shufflevector(in(0), in(1), 2, 6, 3, 7);
      const Four low23 = __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5);
      const Four high23 = __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7);
      float* out = to + column * to_stride + row;
      ops::store(out, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
      ops::store(out + to_stride, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
      ops::store(out + 2 * to_stride, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
      ops::store(out + 3 * to_stride, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
    }
  }
  for (Index row = column < columns ? 0 : whole_rows; row < rows; ++row) {
    for (Index rest = row < whole_rows ? column : 0; rest < columns; ++rest) {
      to[rest * to_stride + row] = from.values[row * from.stride + rest];
    }
  }
}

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

}  // namespace learner::backend::cpu
