#pragma once

#include "base/divisor.hpp"
#include "ops/launch.hpp"
#include "ops/sample_random.hpp"

namespace learner::ops {

// Zeroes each value with probability `ratio`, and divides the others by 1 - ratio.
TensorId dropout(Graph& graph, TensorId x, float ratio, std::uint64_t layer_key);

// No mask is stored: the gradient is the same op, which makes the same draws again.
struct Dropout : Op {
  // x is stored as (outer, inner, channels); in plain layout `inner` is 1.
  struct Form {
    SampleRandom random;
    float ratio;
    Index rows, channels, inner;
    Divisor by_inner{inner};
  };

  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index in_caffe_order =
          (form.by_inner.quotient(row) * form.channels + channel) * form.inner +
          form.by_inner.remainder(row);
      const Random random = form.random.generator(*pass);
      const V draws = by_lane<V>([&](int lane) {
        return random.uniform(form.random.number(*pass, in_caffe_order + lane * form.inner));
      });
      const Index i = row * form.channels + channel;
      store(y + i,
            load<V>(x + i) * select(draws >= form.ratio, splat<V>(1 / (1 - form.ratio)), V{}));
    }
    Form form;
    In x;
    const PassValues* pass;
    Out y;
  };

  explicit Dropout(const Form& form) : form(form) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.rows, form.channels,
               Functor{form, a.inputs[0], a.in<PassValues>(1), a.outputs[0]});
  }

  Form form;
};

using dropout_kernels = KernelList<Dropout>;

}  // namespace learner::ops
