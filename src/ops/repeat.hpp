#pragma once

// Two ops that are each other's gradient. Both see memory as (outer, times, inner) on one side, and
// as (outer, inner) on the other.

#include "base/divisor.hpp"
#include "ops/launch.hpp"

namespace learner::ops {

struct Repeats {
  Index outer, times, inner;
  float factor = 1;  // Of the result.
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
      store(y + (row * form.inner + column),
            load<V>(x + (by_times.quotient(row) * form.inner + column)) * form.factor);
    }
    Repeats form;
    Divisor by_times;
    In x;
    Out y;
  };

  struct OfValues {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      store(y + (row * form.times + column), splat<V>(load<float>(x + row) * form.factor));
    }
    Repeats form;
    In x;
    Out y;
  };

  explicit Repeat(const Repeats& form) : form(form), by_times(form.times) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    if (form.inner == 1)
      return launch.map(form.outer, form.times, OfValues{form, a.inputs[0], a.outputs[0]});
    launch.map(form.outer * form.times, form.inner,
               OfRows{form, by_times, a.inputs[0], a.outputs[0]});
  }

  Repeats form;
  Divisor by_times;
};

struct SumRepeats : Op {
  struct OfRows {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      V sum{};
      for (Index i = row * form.times; i < (row + 1) * form.times; ++i)
        sum += load<V>(x + (i * form.inner + column));
      store(y + row * form.inner + column, sum * form.factor);
    }
    Repeats form;
    In x;
    float* y;
  };

  struct OfValues {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const float sum =
          team.sum([&]<class V>(V, Index i) { return load<V>(x + (row * form.times + i)); });
      if (team.leads()) y[row] = sum * form.factor;
    }
    Repeats form;
    In x;
    float* y;
  };

  explicit SumRepeats(const Repeats& form) : form(form) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    if (form.inner == 1)
      return launch.for_rows(form.outer, form.times, OfValues{form, a.inputs[0], a.out(0)});
    launch.map(form.outer, form.inner, OfRows{form, a.inputs[0], a.out(0)});
  }

  Repeats form;
};

using repeat_kernels = KernelList<Repeat, SumRepeats>;

}  // namespace learner::ops
