#pragma once

#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

TensorId concat(Graph& graph, std::vector<TensorId> parts, std::size_t axis);

// Splits x along an axis into parts of the given sizes.
std::vector<TensorId> split(Graph& graph, TensorId x, std::size_t axis, const Shape& sizes);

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
    for (std::size_t i = 0; i < widths.size(); first += widths[i++]) {
      if (a.inputs[i].data == nullptr) continue;
      loops.map(rows, widths[i],
                CopyRows{a.inputs[i], widths[i], Out(a.outputs[0]) + first, total_width});
    }
  }

  Index rows;
  Shape widths;
  Index total_width;
};

// The reverse of Concat. A part that nothing reads is absent.
struct Split : Op {
  Split(Index rows, Shape widths, Index total_width)
      : rows(rows), widths(std::move(widths)), total_width(total_width) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    Index first = 0;
    for (std::size_t i = 0; i < widths.size(); first += widths[i++]) {
      if (a.outputs[i].data == nullptr) continue;
      loops.map(rows, widths[i],
                CopyRows{In(a.inputs[0]) + first, total_width, a.outputs[i], widths[i]});
    }
  }

  Index rows;
  Shape widths;
  Index total_width;
};

// Columns [first, first + width) of a matrix.
struct Slice : Op {
  Slice(Index rows, Index first, Index width, Index total_width)
      : rows(rows), first(first), width(width), total_width(total_width) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(rows, width, CopyRows{In(a.inputs[0]) + first, total_width, a.outputs[0], width});
  }

  Index rows, first, width, total_width;
};

using concat_kernels = KernelList<Concat, Split, Slice>;

}  // namespace learner::compiler::ops
