#pragma once

#include "ops/launch.hpp"
#include "ops/sample_random.hpp"

namespace learner::ops {

// What Caffe's fillers come to, once the blob's shape is known.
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
  float spread = 0;
  float density = 1;               // The share of values that are not zeroed.
  std::uint64_t side = 1;          // Of a bilinear kernel.
  bool slices_sum_to_one = false;  // Each slice along the first axis is then divided by its sum.
};

// Values for a parameter, in Caffe's order.
std::vector<float> draw_values(const Distribution& distribution, const Shape& shape,
                               const Random& random);

// A tensor that is drawn afresh in each pass.
TensorId fill(Graph& graph, Shape shape, const Distribution& distribution, std::uint64_t layer_key);

struct Fill : Op {
  struct Form {
    Distribution distribution;
    SampleRandom random;
    Index slices, slice_size;
  };

  struct Draw {
    LEARNER_KERNEL void operator()(Index i) const {
      y[i] = form.distribution.draw(form.random.generator(*pass), form.random.number(*pass, i));
    }
    Form form;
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

  explicit Fill(const Form& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.slices * form.slice_size, Draw{form, a.in<PassValues>(0), a.out(0)});
    if (form.distribution.slices_sum_to_one) {
      launch.for_rows(form.slices, form.slice_size, Normalise{a.out(0), form.slice_size});
    }
  }

  Form form;
};

using fill_kernels = KernelList<Fill>;

}  // namespace learner::ops
