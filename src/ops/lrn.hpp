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

// Outputs y and, for the gradient, the base of the power.
struct Lrn : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index start = row * form.channels;
      V squares{};
      for (int offset = -form.size / 2; offset <= form.size / 2; ++offset) {
        const V neighbour = load_padded<V>(x + start, channel + offset, form.channels);
        squares += neighbour * neighbour;
      }
      const V base = squares * (form.alpha / static_cast<float>(form.size)) + form.k;
      store(y + start + channel, load<V>(x + start + channel) * PositivePower{-form.beta}(base));
      if (bases != nullptr) store(bases + start + channel, base);
    }
    LrnForm form;
    const float* x;
    float *y, *bases;
  };

  explicit Lrn(const LrnForm& form) : form(form) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.rows, form.channels, Functor{form, a.in(0), a.out(0), a.out(1)});
  }

  LrnForm form;
};

struct LrnGradient : Op {
  // What each channel passes to its neighbours.
  struct Shares {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      store(shares + i, load<V>(dy + i) * load<V>(y + i) / load<V>(bases + i));
    }
    const float *dy, *y, *bases;
    float* shares;
  };

  struct Gather {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index start = row * form.channels;
      V sum{};
      for (int offset = -form.size / 2; offset <= form.size / 2; ++offset) {
        sum += load_padded<V>(shares + start, channel + offset, form.channels);
      }
      const Index i = start + channel;
      const float factor = 2 * form.alpha * form.beta / static_cast<float>(form.size);
      const V direct = load<V>(dy + i) * PositivePower{-form.beta}(load<V>(bases + i));
      store(dx + i, direct - load<V>(x + i) * sum * factor);
    }
    LrnForm form;
    const float *dy, *x, *bases, *shares;
    float* dx;
  };

  explicit LrnGradient(const LrnForm& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    auto* shares = reinterpret_cast<float*>(a.scratch);
    launch.map(form.rows * form.channels, Shares{a.in(0), a.in(2), a.in(3), shares});
    launch.map(form.rows, form.channels, Gather{form, a.in(0), a.in(1), a.in(3), shares, a.out(0)});
  }

  LrnForm form;
};

using lrn_kernels = KernelList<Lrn, LrnGradient>;

}  // namespace learner::ops
