#pragma once

#include "comm/topology.hpp"

namespace learner {

enum class FactorUse {
  priced,  // Where the traffic saved is worth the arithmetic.
  always,  // Wherever it saves traffic.
  never,
};

// How the ranks combine their work. All of them make the same choices.
struct ExchangeOptions {
  bool by_dimension = false;  // Also on a target that has collectives of its own.
  bool compresses = false;    // Gradients and factors cross hosts in bf16.
  bool shares_statistics = false;
  FactorUse factors = FactorUse::priced;
  bool divides_batch = false;  // A sum over the samples is then over those of all ranks.
};

// One rank's view of how a training step is spread over the job.
struct Spread {
  int ranks() const { return topology.ranks(); }
  bool rounds_between_hosts() const { return options.compresses && topology.hosts() > 1; }

  Topology topology = Topology();
  int rank = 0;
  ExchangeOptions options = {};
};

}  // namespace learner
