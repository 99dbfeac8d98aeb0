#pragma once

// The arithmetic between the messages of a collective.

#include "ops/launch.hpp"

namespace learner::ops {

// Adds to its output, in order, the pieces that lie one after another in its input, which is of
// floats or of bf16.
struct AddPieces : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      V sum = load<V>(sums + i);
      for (Index piece = 0; piece < pieces; ++piece) sum += load<V>(received + piece * count + i);
      store(sums + i, sum);
    }
    In received;
    float* sums;
    Index pieces, count;
  };

  AddPieces(Index pieces, Index count) : pieces(pieces), count(count) {}
  OpTraits traits() const override;
  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(count, Functor{a.inputs[0], a.out(0), pieces, count});
  }

  Index pieces, count;
};

using pieces_kernels = KernelList<AddPieces>;

}  // namespace learner::ops
