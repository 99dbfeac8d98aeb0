#pragma once

#include "compiler/graph/graph.hpp"
#include "compiler/graph/op.hpp"
#include "compiler/ops/loops.hpp"
#include "compiler/ops/unary.hpp"

namespace learner::compiler::ops {

// Accumulates a value into a tensor outside the arena: place = keep * place + value. The inputs are
// the value and the pass's values.
struct Accumulate : Op {
  struct Params {
    Index count;
    float keep = 0;
    // Whether the step's first pass overwrites the tensor, which avoids clearing it.
    bool restarts = true;
    std::int32_t period = INT32_MAX;  // It also restarts after every `period` passes.
  };

  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      const bool replaces =
          params.keep == 0 || (params.restarts && pass->pass % params.period == 0);
      const V added = load<V>(value + i);
      store(place + i, replaces ? added : load<V>(place + i) * params.keep + added);
    }
    Params params;
    In value;
    const PassValues* pass;
    float* place;
  };

  explicit Accumulate(const Params& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.count, Functor{params, a.inputs[0], a.in<PassValues>(1), a.out(0)});
  }

  Params params;
};

// Values that each pass of a net stores for the next pass. They start as zeros, and no gradient
// goes back through them.
class RecurrentState {
 public:
  RecurrentState(Graph& graph, Shape shape);

  // The values that the previous pass stored.
  TensorId received() const { return received_; }
  void pass_on(TensorId values) const;

 private:
  Graph& graph_;
  Address address_;
  TensorId received_;
};

struct LstmState {
  TensorId hidden, cell;
};

// One time step. A row of `gates` has the sums for the input, forget and output gates and for the
// candidate. `goes_on` has a multiplier of the forget gate for each row, and gets no gradient.
LstmState lstm_cell(Graph& graph, TensorId gates, TensorId cell, TensorId goes_on);

template <class V>
struct LstmGates {
  LEARNER_KERNEL LstmGates(const float* sums, Index width)
      : input(sigmoid(load<V>(sums))),
        forget(sigmoid(load<V>(sums + width))),
        output(sigmoid(load<V>(sums + 2 * width))),
        candidate(hyperbolic_tangent(load<V>(sums + 3 * width))) {}

  LEARNER_KERNEL V next_cell(V kept) const { return forget * kept + input * candidate; }

  V input, forget, output, candidate;
};

struct LstmCell : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      const Index i = row * width + column;
      const LstmGates<V> gates(sums + 4 * row * width + column, width);
      const V next = gates.next_cell(load<V>(cell + i) * goes_on[row]);
      store(hidden + i, gates.output * hyperbolic_tangent(next));
      store(next_cell + i, next);
    }
    Index width;
    const float *sums, *cell, *goes_on;
    float *hidden, *next_cell;
  };

  LstmCell(Index rows, Index width) : rows(rows), width(width) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(rows, width, Functor{width, a.in(0), a.in(1), a.in(2), a.out(0), a.out(1)});
  }

  Index rows, width;
};

// Inputs: the cell's three, and the gradients of its outputs, either of which may be absent.
struct LstmCellGradient : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      const Index i = row * width + column;
      const Index first = 4 * row * width + column;
      const LstmGates<V> g(sums + first, width);
      const V kept = load<V>(cell + i) * goes_on[row];
      const V squashed = hyperbolic_tangent(g.next_cell(kept));
      const V of_hidden = d_hidden != nullptr ? load<V>(d_hidden + i) : V{};
      V of_next = of_hidden * g.output * (1.0F - squashed * squashed);
      if (d_next_cell != nullptr) of_next += load<V>(d_next_cell + i);
      store(d_sums + first, of_next * g.candidate * g.input * (1.0F - g.input));
      store(d_sums + first + width, of_next * kept * g.forget * (1.0F - g.forget));
      store(d_sums + first + 2 * width, of_hidden * squashed * g.output * (1.0F - g.output));
      store(d_sums + first + 3 * width, of_next * g.input * (1.0F - g.candidate * g.candidate));
      store(d_cell + i, of_next * g.forget * goes_on[row]);
    }
    Index width;
    const float *sums, *cell, *goes_on, *d_hidden, *d_next_cell;
    float *d_sums, *d_cell;
  };

  LstmCellGradient(Index rows, Index width) : rows(rows), width(width) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(rows, width,
              Functor{width, a.in(0), a.in(1), a.in(2), a.in(3), a.in(4), a.out(0), a.out(1)});
  }

  Index rows, width;
};

using recurrent_kernels = KernelList<Accumulate, LstmCell, LstmCellGradient>;

}  // namespace learner::compiler::ops
