#pragma once

#include "compiler/ops/elementwise.hpp"

namespace learner::compiler::ops {

struct LrnParams {
  int size;  // Odd.
  float alpha, beta, k;
  Index rows = 0, channels = 0;
};

// x * (k + alpha / size * sum of x^2 over `size` neighbouring channels) ^ -beta.
TensorId lrn_across_channels(Graph& graph, TensorId x, LrnParams params);

// A GPU loads only aligned Packs quickly, so it slides a usual window over three of them.
constexpr int kUsualReach = 2;

template <class Pointer, class Term>
LEARNER_KERNEL Pack window_sum_of_packs(Pointer own, bool is_first, bool is_last, int reach,
                                        const Term& term) {
  const Pack terms[]{is_first ? Pack{} : term(load<Pack>(own + -kPackLanes)), term(load<Pack>(own)),
                     is_last ? Pack{} : term(load<Pack>(own + kPackLanes))};
  Pack sum{};
  for (int offset = -kUsualReach; offset <= kUsualReach; ++offset) {
    if (offset < -reach || offset > reach) continue;
    sum += by_lane<Pack>([&](int lane) {
      const int place = kPackLanes + lane + offset;
      return terms[place / kPackLanes][place % kPackLanes];
    });
  }
  return sum;
}

// The sum of term(values) over the channels in each lane's window.
template <class V, class Pointer, class Term>
LEARNER_KERNEL V window_sum(const LrnParams& params, Pointer values, Index row, Index channel,
                            const Term& term) {
  const int reach = params.size / 2;
  const Index i = row * params.channels + channel;
  if constexpr (std::is_same_v<V, Pack>) {
    if (reach <= kUsualReach) {
      return window_sum_of_packs(values + i, channel == 0, channel + kPackLanes == params.channels,
                                 reach, term);
    }
  }
  V sum{};
  if (channel >= reach && channel + kLanes<V> + reach <= params.channels) {
    for (int offset = -reach; offset <= reach; ++offset)
      sum += term(load<V>(values + (i + offset)));
    return sum;
  }
  // Lanes that reach into the next row are loaded anyway, unless the tensor ends there.
  const bool is_inside = i >= reach && i + kLanes<V> + reach <= params.rows * params.channels;
  const V lanes = by_lane<V>([](int lane) { return static_cast<float>(lane); });
  for (int offset = -reach; offset <= reach; ++offset) {
    const Index first = channel + offset;
    const V neighbours = is_inside ? load<V>(values + (i + offset)) : by_lane<V>([&](int lane) {
      const bool exists = first + lane >= 0 && first + lane < params.channels;
      return exists ? load<float>(values + (i + offset + lane)) : 0;
    });
    const V in_row = select(lanes < static_cast<float>(params.channels - first), neighbours, V{});
    sum += term(select(lanes >= static_cast<float>(-first), in_row, V{}));
  }
  return sum;
}

// What is raised to the power.
template <class V>
LEARNER_KERNEL V lrn_base(const LrnParams& params, In x, Index row, Index channel) {
  const V squares = window_sum<V>(params, x, row, channel, [](V value) { return value * value; });
  return squares * (params.alpha / static_cast<float>(params.size)) + params.k;
}

struct Lrn : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index i = row * params.channels + channel;
      store(y + i,
            load<V>(x + i) * PositivePower{-params.beta}(lrn_base<V>(params, x, row, channel)));
    }
    LrnParams params;
    In x;
    Out y;
  };

  explicit Lrn(const LrnParams& params) : params(params) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.rows, params.channels, Functor{params, a.inputs[0], a.outputs[0]});
  }

  LrnParams params;
};

// Uses only dy and x, so that the forward pass need not keep its result or the bases.
struct LrnGradient : Op {
  // Each channel's own term, and the share that it passes to its neighbours.
  struct Own {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index i = row * params.channels + channel;
      const V base = lrn_base<V>(params, x, row, channel);
      const V term = load<V>(dy + i) * PositivePower{-params.beta}(base);
      store(shares + i, term * load<V>(x + i) / base);
      store(dx + i, term);
    }
    LrnParams params;
    In dy, x;
    float* shares;
    Out dx;
  };

  struct Gather {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const V sum = window_sum<V>(params, shares, row, channel, [](V value) { return value; });
      const Index i = row * params.channels + channel;
      const float factor = 2 * params.alpha * params.beta / static_cast<float>(params.size);
      store(dx + i, load<V>(own + i) - load<V>(x + i) * sum * factor);
    }
    LrnParams params;
    In own, x;
    const float* shares;
    Out dx;
  };

  explicit LrnGradient(const LrnParams& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    auto* shares = reinterpret_cast<float*>(a.scratch);
    loops.map(params.rows, params.channels,
              Own{params, a.inputs[0], a.inputs[1], shares, a.outputs[0]});
    loops.map(params.rows, params.channels,
              Gather{params, a.outputs[0], a.inputs[1], shares, a.outputs[0]});
  }

  LrnParams params;
};

using lrn_kernels = KernelList<Lrn, LrnGradient>;

}  // namespace learner::compiler::ops
