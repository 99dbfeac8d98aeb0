#pragma once

#include "base/random.hpp"
#include "base/shape.hpp"
#include "compiler/graph/op.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// The random numbers of one layer for one pass. Each value of a tensor gets a number that depends
// on the global number of its sample and its place within that sample, so the result is the same
// however the samples are divided among ranks and passes. A tensor without samples gets the same
// numbers on all ranks.
struct SampleRandom {
  SampleRandom(std::uint64_t layer_key, const Graph& graph, TensorId drawn);

  LEARNER_KERNEL Random generator(const PassValues& pass) const {
    return Random(pass.seed).fork(layer_key);
  }

  // `index` counts within this pass's tensor, in Caffe's order.
  LEARNER_KERNEL std::uint64_t number(const PassValues& pass, Index index) const {
    if (run_length > 0) {
      const Index run = by_run_length.quotient(index);
      index = by_batch.remainder(run) * values_per_sample + by_batch.quotient(run) * run_length +
              by_run_length.remainder(index);
    }
    const Index first = has_samples ? pass.first_sample : pass.first_of_whole;
    return static_cast<std::uint64_t>(first) * values_per_sample + index;
  }

  std::uint64_t layer_key;
  bool has_samples;
  Index values_per_sample;
  // If the samples are not outermost, they alternate in runs of this many values. Otherwise 0.
  Index run_length = 0;
  Divisor by_run_length{1}, by_batch{1};
};

// Zeroes each value with probability `ratio`, and divides the others by 1 - ratio.
TensorId dropout(Graph& graph, TensorId x, float ratio, std::uint64_t layer_key);

// No mask is stored: the gradient is the same op, which generates the same random numbers again.
struct Dropout : Op {
  // x is stored as (outer, inner, channels); in plain layout `inner` is 1.
  struct Params {
    SampleRandom random;
    float ratio;
    Index rows, channels, inner;
    Divisor by_inner{inner};
  };

  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index in_caffe_order =
          (params.by_inner.quotient(row) * params.channels + channel) * params.inner +
          params.by_inner.remainder(row);
      const Random random = params.random.generator(*pass);
      const V draws = by_lane<V>([&](int lane) {
        return random.uniform(params.random.number(*pass, in_caffe_order + lane * params.inner));
      });
      const Index i = row * params.channels + channel;
      store(y + i,
            load<V>(x + i) * select(draws >= params.ratio, splat<V>(1 / (1 - params.ratio)), V{}));
    }
    Params params;
    In x;
    const PassValues* pass;
    Out y;
  };

  explicit Dropout(const Params& params) : params(params) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.rows, params.channels,
              Functor{params, a.inputs[0], a.in<PassValues>(1), a.outputs[0]});
  }

  Params params;
};

// The distribution that a Caffe filler stands for, once the blob's shape is known.
struct Distribution {
  enum class Kind { constant, uniform, normal, bilinear };

  LEARNER_KERNEL float draw(const Random& random, std::uint64_t number) const {
    if (density < 1 && random.fork(0).uniform(number) >= density) return 0;
    if (kind == Kind::uniform) return offset + spread * random.uniform(number);
    if (kind == Kind::normal) return offset + spread * random.normal(number);
    if (kind == Kind::bilinear) return tent(number % side) * tent(number / side % side);
    return offset;
  }

  LEARNER_KERNEL float tent(std::uint64_t position) const {
    const float centre = static_cast<float>(side - 1) / 2;
    const auto radius = static_cast<float>(divide_up<std::uint64_t>(side, 2));
    return 1 - fabsf(static_cast<float>(position) - centre) / radius;
  }

  Kind kind = Kind::constant;
  float offset = 0;
  float spread = 0;        // The width of a uniform distribution, or the deviation of a normal one.
  float density = 1;       // The fraction of values that are not zeroed.
  std::uint64_t side = 1;  // Of a bilinear kernel.
  bool slices_sum_to_one = false;  // Each slice along the first axis is then divided by its sum.
};

// Values for a parameter, in Caffe's order.
std::vector<float> draw_values(const Distribution& distribution, const Shape& shape,
                               const Random& random);

// A tensor that is filled with new random values in each pass.
TensorId fill(Graph& graph, Shape shape, const Distribution& distribution, std::uint64_t layer_key,
              const Samples& samples = {});

struct Fill : Op {
  struct Params {
    Distribution distribution;
    SampleRandom random;
    Index slices, slice_size;
  };

  struct Draw {
    LEARNER_KERNEL void operator()(Index i) const {
      y[i] =
          params.distribution.draw(params.random.generator(*pass), params.random.number(*pass, i));
    }
    Params params;
    const PassValues* pass;
    float* y;
  };

  struct Normalise {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index slice) const {
      float* values = y + slice * slice_size;
      const float sum = team.sum([&]<class V>(V, Index i) { return load<V>(values + i); });
      team.each([&]<class V>(V, Index i) { store(values + i, load<V>(values + i) / sum); });
    }
    float* y;
    Index slice_size;
  };

  explicit Fill(const Params& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.slices * params.slice_size, Draw{params, a.in<PassValues>(0), a.out(0)});
    if (params.distribution.slices_sum_to_one) {
      loops.for_rows(params.slices, params.slice_size, Normalise{a.out(0), params.slice_size});
    }
  }

  Params params;
};

using random_kernels = KernelList<Dropout, Fill>;

}  // namespace learner::compiler::ops
