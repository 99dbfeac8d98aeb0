#pragma once

#include "ops/lane_math.hpp"
#include "ops/launch.hpp"

namespace learner::ops {

// Over the channels of a channels-last tensor.
TensorId softmax(Graph& graph, TensorId x);

struct Softmax : Op {
  struct Functor {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const float* in = x + row * classes;
      float* out = y + row * classes;
      const float largest = team.max([&]<class V>(V, Index i) { return load<V>(in + i); });
      const float sum = team.sum([&]<class V>(V, Index i) {
        const V value = exponential(load<V>(in + i) - largest);
        store(out + i, value);
        return value;
      });
      team.each([&]<class V>(V, Index i) { store(out + i, load<V>(out + i) / sum); });
    }
    const float* x;
    float* y;
    Index classes;
  };

  Softmax(Index rows, Index classes) : rows(rows), classes(classes) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.for_rows(rows, classes, Functor{a.in(0), a.out(0), classes});
  }

  Index rows, classes;
};

struct SoftmaxGradient : Op {
  struct Functor {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const Index start = row * classes;
      const float dot = team.sum(
          [&]<class V>(V, Index i) { return load<V>(dy + start + i) * load<V>(y + start + i); });
      team.each([&]<class V>(V, Index i) {
        store(dx + start + i, (load<V>(dy + start + i) - dot) * load<V>(y + start + i));
      });
    }
    const float *dy, *y;
    float* dx;
    Index classes;
  };

  SoftmaxGradient(Index rows, Index classes) : rows(rows), classes(classes) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.for_rows(rows, classes, Functor{a.in(0), a.in(1), a.out(0), classes});
  }

  Index rows, classes;
};

using softmax_kernels = KernelList<Softmax, SoftmaxGradient>;

}  // namespace learner::ops
