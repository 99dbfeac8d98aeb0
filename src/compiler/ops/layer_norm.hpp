#pragma once

#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// Normalises the channels of each position of a channels-last tensor, and then scales and shifts
// them. `scale` and `shift` are both present or both absent.
TensorId layer_norm(Graph& graph, TensorId x, TensorId scale, TensorId shift, float epsilon);

struct alignas(2 * sizeof(float)) RowMoments {  // So that one load gets both.
  template <class V>
  LEARNER_KERNEL V normalised(V x) const {
    return (x - mean) * inverse_deviation;
  }
  float mean, inverse_deviation;
};

// Its second output holds the RowMoments of each row.
struct LayerNorm : Op {
  enum Input : std::size_t { kX, kScale, kShift };

  struct Functor {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const In in = x + row * channels;
      const auto count = static_cast<float>(channels);
      const float mean = team.sum([&]<class V>(V, Index i) { return load<V>(in + i); }) / count;
      const float squares = team.sum([&]<class V>(V, Index i) {
        const V centred = load<V>(in + i) - mean;
        return centred * centred;
      });
      const RowMoments own{mean, 1 / sqrtf(squares / count + epsilon)};
      if (moments != nullptr && team.leads()) moments[row] = own;
      team.each([&]<class V>(V, Index i) {
        const V value = own.normalised(load<V>(in + i));
        store(y + (row * channels + i),
              scale != nullptr ? value * load<V>(scale + i) + load<V>(shift + i) : value);
      });
    }
    Index channels;
    float epsilon;
    In x;
    const float *scale, *shift;
    Out y;
    RowMoments* moments;
  };

  LayerNorm(Index rows, Index channels, float epsilon)
      : rows(rows), channels(channels), epsilon(epsilon) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.for_rows(rows, channels,
                   Functor{channels, epsilon, a.inputs[kX], a.in(kScale), a.in(kShift),
                           a.outputs[0], a.out<RowMoments>(1)});
  }

  Index rows, channels;
  float epsilon;
};

// The gradient of x. Fusion may give it an addend, which is the gradient that skips the layer.
struct LayerNormGradient : Op {
  enum Input : std::size_t { kDy, kX, kMoments, kScale, kAddend };

  struct Functor {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const Index start = row * channels;
      const RowMoments own = moments[row];
      const auto count = static_cast<float>(channels);
      const auto scaled = [&]<class V>(V, Index i) {
        const V gradient = load<V>(dy + (start + i));
        return scale != nullptr ? gradient * load<V>(scale + i) : gradient;
      };
      const auto normalised = [&]<class V>(V, Index i) {
        return own.normalised(load<V>(x + (start + i)));
      };
      const float mean = team.sum(scaled) / count;
      const float slope = team.sum([&](auto lanes, Index i) {
        return scaled(lanes, i) * normalised(lanes, i);
      }) / count;
      team.each([&]<class V>(V lanes, Index i) {
        V value = (scaled(lanes, i) - mean - normalised(lanes, i) * slope) * own.inverse_deviation;
        if (addend) value += load<V>(addend + (start + i));
        store(dx + (start + i), value);
      });
    }
    Index channels;
    In dy, x;
    const RowMoments* moments;
    const float* scale;
    In addend;
    Out dx;
  };

  LayerNormGradient(Index rows, Index channels) : rows(rows), channels(channels) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.for_rows(rows, channels,
                   Functor{channels, a.inputs[kDy], a.inputs[kX], a.in<RowMoments>(kMoments),
                           a.in(kScale), a.inputs[kAddend], a.outputs[0]});
  }

  Index rows, channels;
};

// The gradients of the scale and the shift, from the first three inputs of LayerNormGradient.
struct LayerNormSums : Op {
  struct Functor {
    static constexpr int kSums = 2;

    template <class V>
    LEARNER_KERNEL Sums<V, 2> operator()(V /*lanes*/, Index row, Index channel) const {
      const Index i = row * channels + channel;
      const V gradient = load<V>(dy + i);
      const RowMoments own = moments[row];
      return {{gradient * own.normalised(load<V>(x + i)), gradient}};
    }
    LEARNER_KERNEL void finish(Index channel, const Sums<double, 2>& sums) const {
      if (scale_gradient != nullptr) scale_gradient[channel] = static_cast<float>(sums[0]);
      if (shift_gradient != nullptr) shift_gradient[channel] = static_cast<float>(sums[1]);
    }

    static constexpr Presence kUsualOperands[]{"++"};
    template <class Visit>
    LEARNER_KERNEL void visit_operands(Visit& visit) {
      visit(dy, x);
    }

    Index channels;
    In dy, x;
    const RowMoments* moments;
    float *scale_gradient, *shift_gradient;
  };

  LayerNormSums(Index rows, Index channels) : rows(rows), channels(channels) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.reduce_columns(
        rows, channels,
        Functor{channels, a.inputs[0], a.inputs[1], a.in<RowMoments>(2), a.out(0), a.out(1)});
  }

  Index rows, channels;
};

using layer_norm_kernels = KernelList<LayerNorm, LayerNormGradient, LayerNormSums>;

}  // namespace learner::compiler::ops
