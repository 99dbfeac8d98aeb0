#pragma once

#include "base/shape.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// Two ops that are each other's gradient. Both see memory as (outer, times, inner) on one side, and
// as (outer, inner) on the other.

struct Repeats {
  Index outer, times, inner;
  float factor = 1;  // Multiplies the result.
};

// The result has the given shape and layout, with as many values as `repeats` says.
TensorId repeat(Graph& graph, TensorId x, const Repeats& repeats, Shape shape,
                Layout layout = Layout::plain);
TensorId sum_repeats(Graph& graph, TensorId x, const Repeats& repeats, Shape shape,
                     Layout layout = Layout::plain);

struct Repeat : Op {
  struct OfRows {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      store(y + (row * params.inner + column),
            load<V>(x + (by_times.quotient(row) * params.inner + column)) * params.factor);
    }
    Repeats params;
    Divisor by_times;
    In x;
    Out y;
  };

  struct OfValues {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      store(y + (row * params.times + column), splat<V>(load<float>(x + row) * params.factor));
    }
    Repeats params;
    In x;
    Out y;
  };

  explicit Repeat(const Repeats& params) : params(params), by_times(params.times) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    if (params.inner == 1)
      return loops.map(params.outer, params.times, OfValues{params, a.inputs[0], a.outputs[0]});
    loops.map(params.outer * params.times, params.inner,
              OfRows{params, by_times, a.inputs[0], a.outputs[0]});
  }

  Repeats params;
  Divisor by_times;
};

struct SumRepeats : Op {
  struct OfRows {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      V sum{};
      for (Index i = row * params.times; i < (row + 1) * params.times; ++i)
        sum += load<V>(x + (i * params.inner + column));
      store(y + row * params.inner + column, sum * params.factor);
    }
    Repeats params;
    In x;
    float* y;
  };

  struct OfValues {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const float sum =
          team.sum([&]<class V>(V, Index i) { return load<V>(x + (row * params.times + i)); });
      if (team.leads()) y[row] = sum * params.factor;
    }
    Repeats params;
    In x;
    float* y;
  };

  explicit SumRepeats(const Repeats& params) : params(params) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    if (params.inner == 1)
      return loops.for_rows(params.outer, params.times, OfValues{params, a.inputs[0], a.out(0)});
    loops.map(params.outer, params.inner, OfRows{params, a.inputs[0], a.out(0)});
  }

  Repeats params;
};

// The sum of all values, as a scalar.
TensorId total(Graph& graph, TensorId x);

struct Total : Op {
  struct Functor {
    static constexpr int kSums = 1;
    template <class V>
    LEARNER_KERNEL Sums<V, 1> operator()(V /*lanes*/, Index i) const {
      return {{load<V>(x + i)}};
    }
    LEARNER_KERNEL void finish(const Sums<double, 1>& sums) const {
      *y = static_cast<float>(sums[0]);
    }
    const float* x;
    float* y;
  };

  explicit Total(Index count) : count(count) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.reduce_all(count, Functor{a.in(0), a.out(0)});
  }

  Index count;
};

// Repeats a scalar.
struct Broadcast : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      store(y + i, splat<V>(*x));
    }
    const float* x;
    float* y;
  };

  explicit Broadcast(Index count) : count(count) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(count, Functor{a.in(0), a.out(0)});
  }

  Index count;
};

using repeat_kernels = KernelList<Repeat, SumRepeats, Total, Broadcast>;

}  // namespace learner::compiler::ops
