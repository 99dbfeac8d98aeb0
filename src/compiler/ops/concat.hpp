#pragma once

#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

TensorId concat(Graph& graph, std::vector<TensorId> parts, std::size_t axis);

// Splits x along an axis into parts of the given sizes.
std::vector<TensorId> split(Graph& graph, TensorId x, std::size_t axis, const Shape& sizes);

// The positions [first, end) along an axis.
TensorId slice(Graph& graph, TensorId x, std::size_t axis, Index first, Index end);

// Copies a matrix from one row stride to another.
struct CopyRows {
  template <class V>
  LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
    store(to + row * to_stride + column, load<V>(from + row * from_stride + column));
  }
  In from;
  Index from_stride;
  Out to;
  Index to_stride;
};

// Seen in memory, each part is a matrix of `rows` rows, and the parts are joined side by side. An
// absent part has already been written in place.
struct Concat : Op {
  Concat(Index rows, Shape widths, Index total_width)
      : rows(rows), widths(std::move(widths)), total_width(total_width) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    Index first = 0;
    loops.map_parts(static_cast<Index>(widths.size()), [&](Index i) {
      const Out to = Out(a.outputs[0]) + first;
      first += widths[i];
      return Part<CopyRows>{a.inputs[i].data != nullptr ? rows : 0,
                            widths[i],
                            {a.inputs[i], widths[i], to, total_width}};
    });
  }

  Index rows;
  Shape widths;
  Index total_width;
};

// The reverse of Concat. A part is absent if nothing reads it, or if it is read in place.
struct Split : Op {
  Split(Index rows, Shape widths, Index total_width)
      : rows(rows), widths(std::move(widths)), total_width(total_width) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    Index first = 0;
    loops.map_parts(static_cast<Index>(widths.size()), [&](Index i) {
      const In from = In(a.inputs[0]) + first;
      first += widths[i];
      return Part<CopyRows>{a.outputs[i].data != nullptr ? rows : 0,
                            widths[i],
                            {from, total_width, a.outputs[i], widths[i]}};
    });
  }

  Index rows;
  Shape widths;
  Index total_width;
};

using concat_kernels = KernelList<Concat, Split>;

}  // namespace learner::compiler::ops
