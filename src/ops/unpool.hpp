#pragma once

#include "graph/graph.hpp"
#include "ops/labels.hpp"
#include "ops/launch.hpp"

namespace learner::ops {

// Puts each value of an image at the place in its plane that `places` names, among zeros. Of two
// with one place, the later stays. `sides` are the new sizes of the axes after the channels.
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

  // A plane's values go one after another, so that the same value stays on any device.
  struct Scatter {
    LEARNER_KERNEL void operator()(Index image, Index channel) const {
      for (Index cell = 0; cell < form.cells; ++cell) {
        const Index to = form.target(places, image, cell, channel);
        if (to >= 0) y[to] = x[(image * form.cells + cell) * form.channels + channel];
      }
    }
    Unpooling form;
    const float *x, *places;
    float* y;
  };

  explicit Unpool(const Unpooling& form) : form(form) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.images * form.rule.classes * form.channels, Clear{a.out(0)});
    launch.map(form.images, form.channels, Scatter{form, a.in(0), a.in(1), a.out(0)});
  }

  Unpooling form;
};

struct UnpoolGradient : Op {
  struct Functor {
    LEARNER_KERNEL void operator()(Index row, Index channel) const {
      const Index from = form.target(places, row / form.cells, row % form.cells, channel);
      dx[row * form.channels + channel] = from < 0 ? 0 : dy[from];
    }
    Unpooling form;
    const float *dy, *places;
    float* dx;
  };

  explicit UnpoolGradient(const Unpooling& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.images * form.cells, form.channels, Functor{form, a.in(0), a.in(1), a.out(0)});
  }

  Unpooling form;
};

using unpool_kernels = KernelList<Unpool, UnpoolGradient>;

}  // namespace learner::ops
