#pragma once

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
  };

  struct Functor {
    LEARNER_KERNEL void operator()(Index row, Index channel) const {
      const Index in_caffe_order =
          (row / form.inner * form.channels + channel) * form.inner + row % form.inner;
      const float draw =
          form.random.generator(*pass).uniform(form.random.number(*pass, in_caffe_order));
      const Index i = row * form.channels + channel;
      y[i] = x[i] * (static_cast<float>(draw >= form.ratio) / (1 - form.ratio));
    }
    Form form;
    const float* x;
    const PassValues* pass;
    float* y;
  };

  explicit Dropout(const Form& form) : form(form) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.rows, form.channels, Functor{form, a.in(0), a.in<PassValues>(1), a.out(0)});
  }

  Form form;
};

using dropout_kernels = KernelList<Dropout>;

}  // namespace learner::ops
