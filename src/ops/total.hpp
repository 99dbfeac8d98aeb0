#pragma once

#include "ops/launch.hpp"

namespace learner::ops {

// The sum of all values, as a scalar.
TensorId total(Graph& graph, TensorId x);

struct Total : Op {
  struct Functor {
    static constexpr int kSums = 1;
    template <class V>
    LEARNER_KERNEL Sums<V, 1> operator()(V /*lanes*/, Index i) const {
      return {{load<V>(x + i)}};
    }
    LEARNER_KERNEL void finish(const Sums<double, 1>& sums) const {
      *y = static_cast<float>(sums[0]);
    }
    const float* x;
    float* y;
  };

  explicit Total(Index count) : count(count) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.reduce_all(count, Functor{a.in(0), a.out(0)});
  }

  Index count;
};

// Repeats a scalar.
struct Broadcast : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      store(y + i, splat<V>(*x));
    }
    const float* x;
    float* y;
  };

  explicit Broadcast(Index count) : count(count) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(count, Functor{a.in(0), a.out(0)});
  }

  Index count;
};

using total_kernels = KernelList<Total, Broadcast>;

}  // namespace learner::ops
