#pragma once

#include "compiler/graph/graph.hpp"
#include "compiler/graph/op.hpp"
#include "compiler/graph/topology.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// Library ops that involve other ranks. Their tensors lie outside the arena.

// Works in place on its one output, and leaves the same bits on every rank.
struct Collective : Op {
  enum class Kind {
    all_reduce,  // The sum over the ranks.
    all_gather,  // The output has an equal part for each rank, in order; each rank fills its own.
  };

  Collective(Kind kind, Index count, bool rounds_between_hosts)
      : kind(kind), count(count), rounds_between_hosts(rounds_between_hosts) {}
  OpTraits traits() const override {
    return {.name = kind == Kind::all_reduce ? "AllReduce" : "AllGather", .is_collective = true};
  }

  Kind kind;
  Index count;                // The number of values in the whole output.
  bool rounds_between_hosts;  // To bf16.
};

// Sends parts of its input and receives parts of its output, which may be the same tensor.
struct Transfer : Op {
  explicit Transfer(Routes routes, bool adds = false) : routes(std::move(routes)), adds(adds) {}
  OpTraits traits() const override { return {.name = "Transfer", .is_collective = true}; }

  Routes routes;
  bool adds;  // Whether it adds the floats that it receives to its output, in order.
};

// A value over all ranks' batches together. On one rank it equals its input. A pass in
// `compiler/passes/passes.hpp` replaces this op, for any number of ranks.
struct OverRanks : Op {
  enum class Kind {
    sum,  // It has no gradient.
    mean,
    times_ranks,  // Undoes the mean over the ranks that gradients and outputs get.
    // Like times_ranks if the ranks divide one batch. Otherwise each has its own batch, as in
    // Caffe.
    times_parts,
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

// Moves a tensor between the arena and the host. It has no kernel: the device does a plain memory
// copy.
struct Copy : Op {
  enum class Way { to_host, to_device };

  Copy(Way way, std::size_t bytes) : way(way), bytes(bytes) {}
  OpTraits traits() const override { return {.name = way == Way::to_host ? "Offload" : "Fetch"}; }

  Way way;
  std::size_t bytes;
};

// The arithmetic between the messages of a collective.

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
  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(count, Functor{a.inputs[0], a.out(0), pieces, count});
  }

  Index pieces, count;
};

using collectives_kernels = KernelList<AddPieces>;

}  // namespace learner::compiler::ops
