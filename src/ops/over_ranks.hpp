#pragma once

#include "graph/backward.hpp"
#include "graph/graph.hpp"

namespace learner::ops {

// A value of all ranks' batches together. On one rank it is its input, and `passes/join_ranks.hpp`
// replaces it for any number.
struct OverRanks : Op {
  enum class Kind {
    sum,  // It has no gradient.
    mean,
    times_ranks,  // Undoes the mean over the ranks that gradients and outputs get.
    times_parts,  // The same if the ranks divide one batch. Otherwise each has its own, as in
                  // Caffe.
  };

  explicit OverRanks(Kind kind) : kind(kind) {}
  OpTraits traits() const override {
    return {.name = "OverRanks", .differentiable = kind == Kind::mean, .is_collective = true};
  }
  void differentiate(Backward& backward) const override {
    backward.contribute(0, backward.graph.apply(*this, {backward.gradient(0)}));
  }

  Kind kind;
};

inline TensorId over_ranks(Graph& graph, TensorId x, OverRanks::Kind kind) {
  return graph.apply(OverRanks(kind), {x});
}

}  // namespace learner::ops
