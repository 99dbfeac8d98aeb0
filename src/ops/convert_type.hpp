#pragma once

#include "ops/launch.hpp"

namespace learner::ops {

// From floats to bf16, or back.
struct ConvertType : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      store(to + i, load<V>(from + i));
    }
    In from;
    Out to;
  };

  explicit ConvertType(Index count) : count(count) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(count, Functor{a.inputs[0], a.outputs[0]});
  }

  Index count;
};

using convert_type_kernels = KernelList<ConvertType>;

}  // namespace learner::ops
