#pragma once

#include "ops/elementwise.hpp"

namespace learner::ops {

struct LrnForm {
  int size;  // Odd.
  float alpha, beta, k;
  Index rows = 0, channels = 0;
};

// x * (k + alpha / size * sum of x^2 over `size` neighbouring channels) ^ -beta.
TensorId lrn_across_channels(Graph& graph, TensorId x, LrnForm form);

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
LEARNER_KERNEL V window_sum(const LrnForm& form, Pointer values, Index row, Index channel,
                            const Term& term) {
  const int reach = form.size / 2;
  const Index i = row * form.channels + channel;
  if constexpr (std::is_same_v<V, Pack>) {
    if (reach <= kUsualReach) {
      return window_sum_of_packs(values + i, channel == 0, channel + kPackLanes == form.channels,
                                 reach, term);
    }
  }
  V sum{};
  if (channel >= reach && channel + kLanes<V> + reach <= form.channels) {
    for (int offset = -reach; offset <= reach; ++offset)
      sum += term(load<V>(values + (i + offset)));
    return sum;
  }
  // Lanes that reach into the next row are loaded all the same, unless the tensor ends there.
  const bool is_inside = i >= reach && i + kLanes<V> + reach <= form.rows * form.channels;
  const V lanes = by_lane<V>([](int lane) { return static_cast<float>(lane); });
  for (int offset = -reach; offset <= reach; ++offset) {
    const Index first = channel + offset;
    const V neighbours = is_inside ? load<V>(values + (i + offset)) : by_lane<V>([&](int lane) {
      const bool exists = first + lane >= 0 && first + lane < form.channels;
      return exists ? load<float>(values + (i + offset + lane)) : 0;
    });
    const V in_row = select(lanes < static_cast<float>(form.channels - first), neighbours, V{});
    sum += term(select(lanes >= static_cast<float>(-first), in_row, V{}));
  }
  return sum;
}

// What is raised to the power.
template <class V>
LEARNER_KERNEL V lrn_base(const LrnForm& form, In x, Index row, Index channel) {
  const V squares = window_sum<V>(form, x, row, channel, [](V value) { return value * value; });
  return squares * (form.alpha / static_cast<float>(form.size)) + form.k;
}

struct Lrn : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index i = row * form.channels + channel;
      store(y + i, load<V>(x + i) * PositivePower{-form.beta}(lrn_base<V>(form, x, row, channel)));
    }
    LrnForm form;
    In x;
    Out y;
  };

  explicit Lrn(const LrnForm& form) : form(form) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.rows, form.channels, Functor{form, a.inputs[0], a.outputs[0]});
  }

  LrnForm form;
};

// From dy and x alone, so that forward keeps neither its result nor the bases.
struct LrnGradient : Op {
  // Each channel's own term, and the share that it passes to its neighbours.
  struct Own {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index i = row * form.channels + channel;
      const V base = lrn_base<V>(form, x, row, channel);
      const V term = load<V>(dy + i) * PositivePower{-form.beta}(base);
      store(shares + i, term * load<V>(x + i) / base);
      store(dx + i, term);
    }
    LrnForm form;
    In dy, x;
    float* shares;
    Out dx;
  };

  struct Gather {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const V sum = window_sum<V>(form, shares, row, channel, [](V value) { return value; });
      const Index i = row * form.channels + channel;
      const float factor = 2 * form.alpha * form.beta / static_cast<float>(form.size);
      store(dx + i, load<V>(own + i) - load<V>(x + i) * sum * factor);
    }
    LrnForm form;
    In own, x;
    const float* shares;
    Out dx;
  };

  explicit LrnGradient(const LrnForm& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    auto* shares = reinterpret_cast<float*>(a.scratch);
    launch.map(form.rows, form.channels, Own{form, a.inputs[0], a.inputs[1], shares, a.outputs[0]});
    launch.map(form.rows, form.channels,
               Gather{form, a.outputs[0], a.inputs[1], shares, a.outputs[0]});
  }

  LrnForm form;
};

using lrn_kernels = KernelList<Lrn, LrnGradient>;

}  // namespace learner::ops
