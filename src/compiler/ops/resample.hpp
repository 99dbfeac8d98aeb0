#pragma once

#include <vector>

#include "base/shape.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/ops/labels.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// Stretches axes. Each new position is a weighted sum of a few old ones, and so is its gradient.

enum class Interpolation {
  nearest,
  linear,             // The outer edges of the first and last cells stay in place.
  linear_by_corners,  // The centres of the first and last cells stay in place.
};

// `sides` are the new sizes of the axes after the channels.
TensorId resample(Graph& graph, TensorId x, const Shape& sides, Interpolation interpolation);

// The given positions along an axis, and zeros for each kNoPosition.
constexpr Index kNoPosition = -1;
TensorId pick(Graph& graph, TensorId x, std::size_t axis, const Shape& positions);

// Both make a table with entries for each position, so they throw for a very long axis.
void check_resampled_side(Index side);

// Along one axis. Its other inputs are the taps of all positions, and where each one's taps start.
struct Resample : Op {
  struct Tap {
    int to, from;
    float weight;
  };
  // Memory is (outer, from, inner) before, and (outer, to, inner) after.
  struct Params {
    Index outer, from, to, inner;
  };

  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      const int position = by_length.remainder(row);
      const Index first_row = by_length.quotient(row) * params.from;
      V sum{};
      for (int i = starts[position]; i < starts[position + 1]; ++i)
        sum += load<V>(x + ((first_row + taps[i].from) * params.inner + column)) * taps[i].weight;
      store(y + (row * params.inner + column), sum);
    }
    Params params;
    Divisor by_length;
    In x;
    const Tap* taps;
    const int* starts;
    Out y;
  };

  Resample(const Params& params, std::vector<Tap> taps);
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.outer * params.to, params.inner,
              Functor{params, by_length, a.inputs[0], a.in<Tap>(1), a.in<int>(2), a.outputs[0]});
  }

  Params params;
  Divisor by_length;
  std::vector<Tap> taps;
};

// Writes each value of an image to the position in its plane that `places` gives, and zeros
// elsewhere. If two values have the same position, the later one wins. `sides` are the new sizes of
// the axes after the channels.
TensorId unpool(Graph& graph, TensorId x, const CheckedLabels& places, const Shape& sides);

// Values are channels-last, and their places are in Caffe's order.
struct Unpooling {
  // Where a value goes, or -1.
  LEARNER_KERNEL Index target(const float* places, Index image, Index cell, Index channel) const {
    const Index place = rule.class_of(places[(image * channels + channel) * cells + cell]);
    return place == LabelRule::kNoClass ? -1 : (image * rule.classes + place) * channels + channel;
  }

  LabelRule rule;
  Index images, channels, cells;
};

struct Unpool : Op {
  struct Clear {
    template <class V>
    LEARNER_KERNEL void operator()(V zeros, Index i) const {
      store(y + i, zeros);
    }
    float* y;
  };

  // A plane's values are written in order, so that the same value wins on any device.
  struct Scatter {
    LEARNER_KERNEL void operator()(Index image, Index channel) const {
      for (Index cell = 0; cell < params.cells; ++cell) {
        const Index to = params.target(places, image, cell, channel);
        if (to >= 0) y[to] = x[(image * params.cells + cell) * params.channels + channel];
      }
    }
    Unpooling params;
    const float *x, *places;
    float* y;
  };

  explicit Unpool(const Unpooling& params) : params(params) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.images * params.rule.classes * params.channels, Clear{a.out(0)});
    loops.map(params.images, params.channels, Scatter{params, a.in(0), a.in(1), a.out(0)});
  }

  Unpooling params;
};

struct UnpoolGradient : Op {
  struct Functor {
    LEARNER_KERNEL void operator()(Index row, Index channel) const {
      const Index from = params.target(places, row / params.cells, row % params.cells, channel);
      dx[row * params.channels + channel] = from < 0 ? 0 : dy[from];
    }
    Unpooling params;
    const float *dy, *places;
    float* dx;
  };

  explicit UnpoolGradient(const Unpooling& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.images * params.cells, params.channels,
              Functor{params, a.in(0), a.in(1), a.out(0)});
  }

  Unpooling params;
};

using resample_kernels = KernelList<Resample, Unpool, UnpoolGradient>;

}  // namespace learner::compiler::ops
