#pragma once

#include "base/shape.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// The same memory with another shape and layout.
TensorId view(Graph& graph, TensorId x, Shape shape, Layout layout = Layout::plain);

// The same values, with a separate gradient that is later added to x's.
TensorId branch(Graph& graph, TensorId x);

// The same values, through which no gradient flows.
TensorId stop_gradient(Graph& graph, TensorId x);

// The same values in `layout`. Nothing is copied where the two orders agree.
TensorId to_layout(Graph& graph, TensorId x, Layout layout);

// The same values in Caffe's order, with another shape.
TensorId reshape(Graph& graph, TensorId x, Shape shape);

// Axis i of the result is axis order[i] of x. Nothing is copied if a layout has that order already.
TensorId permute(Graph& graph, TensorId x, const Shape& order);

// x as a channels-last tensor whose channels are its axes [first, last), for ops that work on rows
// of channels. Reshaping their result to the shape of x undoes it.
TensorId axes_as_channels(Graph& graph, TensorId x, std::size_t first, std::size_t last);

// Transposes each of a batch of rows x columns matrices.
struct Transpose : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index out_row, Index row) const {
      const In column = x + ((by_columns.quotient(out_row) * rows + row) * columns +
                             by_columns.remainder(out_row));
      store(y + (out_row * rows + row),
            by_lane<V>([&](int lane) { return load<float>(column + lane * columns); }));
    }
    In x;
    Out y;
    Index rows, columns;
    Divisor by_columns;
  };

  // The result's rows would not fill a vector, as for an image's colours or a shuffle's groups.
  template <int kRows>
  struct OfFewRows {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index matrix, Index column) const {
      V apart[kRows];
      for (int row = 0; row < kRows; ++row)
        apart[row] = load<V>(x + ((matrix * kRows + row) * columns + column));
      for (int part = 0; part < kRows; ++part) {
        const auto mixed = [&](int lane) {
          if constexpr (kLanes<V> == 1) {
            return apart[part];
          } else {
            return apart[(part * kLanes<V> + lane) % kRows][(part * kLanes<V> + lane) / kRows];
          }
        };
        store(y + ((matrix * columns + column) * kRows + Index{part} * kLanes<V>),
              by_lane<V>(mixed));
      }
    }
    In x;
    Out y;
    Index columns;
  };

  Transpose(Index matrices, Index rows, Index columns)
      : matrices(matrices), rows(rows), columns(columns), by_columns(columns) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    if (rows == 2)
      return loops.map(matrices, columns, OfFewRows<2>{a.inputs[0], a.outputs[0], columns});
    if (rows == 3)
      return loops.map(matrices, columns, OfFewRows<3>{a.inputs[0], a.outputs[0], columns});
    loops.map(matrices * columns, rows,
              Functor{a.inputs[0], a.outputs[0], rows, columns, by_columns});
  }

  Index matrices, rows, columns;
  Divisor by_columns;
};

// Turns memory of (outer, first, second, inner) into (outer, second, first, inner).
struct SwapAxes : Op {
  struct Params {
    Index outer, first, second, inner;
  };

  struct Functor {
    struct Starts {
      Index from, to;
    };

    LEARNER_KERNEL Starts locate(Index row) const {
      const Index line = by_first.quotient(row);
      const Index from =
          (by_second.quotient(line) * params.first + by_first.remainder(row)) * params.second +
          by_second.remainder(line);
      return {from * params.inner, row * params.inner};
    }
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, const Starts& starts, Index column) const {
      store(y + (starts.to + column), load<V>(x + (starts.from + column)));
    }
    Params params;
    Divisor by_first, by_second;
    In x;
    Out y;
  };

  explicit SwapAxes(const Params& params)
      : params(params), by_first(params.first), by_second(params.second) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.outer * params.first * params.second, params.inner,
              Functor{params, by_first, by_second, a.inputs[0], a.outputs[0]});
  }

  Params params;
  Divisor by_first, by_second;
};

// From floats to a narrow type, or back.
struct ConvertType : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      store(to + i, load<V>(from + i));
    }
    In from;
    Out to;
  };

  explicit ConvertType(Index count) : count(count) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(count, Functor{a.inputs[0], a.outputs[0]});
  }

  Index count;
};

using layout_kernels = KernelList<Transpose, SwapAxes, ConvertType>;

}  // namespace learner::compiler::ops
