#pragma once

// Stretches axes. Each new position is a weighted sum of a few old ones, and so is its gradient.

#include <vector>

#include "base/divisor.hpp"
#include "ops/launch.hpp"

namespace learner::ops {

enum class Interpolation {
  nearest,
  linear,             // The outer edges of the first and last cells stay in place.
  linear_by_corners,  // Their centres do.
};

// `sides` are the new sizes of the axes after the channels.
TensorId resample(Graph& graph, TensorId x, const Shape& sides, Interpolation interpolation);

// Along one axis. Its other inputs are the taps of all positions, and where each one's taps start.
struct Resample : Op {
  struct Tap {
    int to, from;
    float weight;
  };
  // Memory is (outer, from, inner) before, and (outer, to, inner) after.
  struct Form {
    Index outer, from, to, inner;
  };

  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      const int position = by_length.remainder(row);
      const Index first_row = by_length.quotient(row) * form.from;
      V sum{};
      for (int i = starts[position]; i < starts[position + 1]; ++i)
        sum += load<V>(x + ((first_row + taps[i].from) * form.inner + column)) * taps[i].weight;
      store(y + (row * form.inner + column), sum);
    }
    Form form;
    Divisor by_length;
    In x;
    const Tap* taps;
    const int* starts;
    Out y;
  };

  Resample(const Form& form, std::vector<Tap> taps);
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.outer * form.to, form.inner,
               Functor{form, by_length, a.inputs[0], a.in<Tap>(1), a.in<int>(2), a.outputs[0]});
  }

  Form form;
  Divisor by_length;
  std::vector<Tap> taps;
};

using resample_kernels = KernelList<Resample>;

}  // namespace learner::ops
