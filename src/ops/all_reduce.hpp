#pragma once

#include "graph/op.hpp"

namespace learner::ops {

// Replaces its one output with the sum over all ranks. A library op: MPI or NCCL runs it.
struct AllReduce : Op {
  explicit AllReduce(Index count) : count(count) {}

  OpTraits traits() const override {
    return {.name = "AllReduce", .is_collective = true, .stream = StreamId::communication};
  }

  Index count;
};

}  // namespace learner::ops
