#pragma once

#include "ops/launch.hpp"

namespace learner::ops {

// The same values in `layout`. Nothing is copied where the two orders agree.
TensorId to_layout(Graph& graph, TensorId x, Layout layout);

// The same values in Caffe's order, under another shape.
TensorId reshape(Graph& graph, TensorId x, Shape shape);

// x as a channels-last tensor whose channels are its axes [first, last), for ops that work on rows
// of channels. Reshaping their result to the shape of x undoes it.
TensorId axes_as_channels(Graph& graph, TensorId x, std::size_t first, std::size_t last);

// Transposes each of a batch of rows x columns matrices.
struct Transpose : Op {
  struct Functor {
    LEARNER_KERNEL void operator()(Index out_row, Index row) const {
      const Index matrix = out_row / columns;
      y[out_row * rows + row] = x[(matrix * rows + row) * columns + out_row % columns];
    }
    const float* x;
    float* y;
    Index rows, columns;
  };

  Transpose(Index matrices, Index rows, Index columns)
      : matrices(matrices), rows(rows), columns(columns) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(matrices * columns, rows, Functor{a.in(0), a.out(0), rows, columns});
  }

  Index matrices, rows, columns;
};

using transpose_kernels = KernelList<Transpose>;

}  // namespace learner::ops
