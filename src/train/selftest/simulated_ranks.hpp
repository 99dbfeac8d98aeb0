#pragma once

#include "backend/runtime/device.hpp"
#include "compiler/graph/topology.hpp"
#include "compiler/plan/plan.hpp"

namespace learner::selftest {

// The plans of all ranks of a job, run in turns on one device, with copies in place of messages.
class SimulatedRanks {
 public:
  // `graph_of` gives a rank's graph, which has no tensor outside the arena and the exchange region.
  SimulatedRanks(const Topology& topology, Device& device,
                 const std::function<Graph(const DataParallelConfig&)>& graph_of);

  const Plan& plan(int rank) const { return ranks_[rank].plan; }

  // Both are about the floats at the start of a rank's exchange region.
  void write(int rank, const std::vector<float>& values);
  std::vector<float> read(int rank, Index count);

  // No message is buffered, so it throws for plans that would wait for each other.
  void run();

 private:
  struct Rank {
    Plan plan;
    Memory arena, exchange;
    std::size_t next = 0;
    Routes open = {};  // What is left of the Transfer that it is in.
    Arguments arguments = {};
  };

  // Each says whether it did anything.
  bool advance(Rank& rank);
  bool deliver(int sender);

  Device& device_;
  std::vector<Rank> ranks_;
};

}  // namespace learner::selftest
