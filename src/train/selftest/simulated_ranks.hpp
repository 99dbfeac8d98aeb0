#pragma once

#include "backend/runtime/device.hpp"
#include "compiler/graph/topology.hpp"
#include "compiler/plan/plan.hpp"

namespace learner::train::selftest {

// The plans of all ranks of a job, run in turns on one device, with copies instead of messages.
class SimulatedRanks {
 public:
  // `graph_of` gives a rank's graph, which has no tensor outside the arena and the exchange region.
  SimulatedRanks(
      const compiler::Topology& topology, backend::Device& device,
      const std::function<compiler::Graph(const compiler::DataParallelConfig&)>& graph_of);

  const compiler::Plan& plan(int rank) const { return ranks_[rank].plan; }

  // Both access the floats at the start of a rank's exchange region.
  void write(int rank, const std::vector<float>& values);
  std::vector<float> read(int rank, Index count);

  // No message is buffered, so it throws for plans that would wait for each other.
  void run();

 private:
  struct Rank {
    compiler::Plan plan;
    backend::Memory arena, exchange;
    std::size_t next = 0;
    compiler::Routes open = {};  // What is left of the Transfer that the rank is running.
    compiler::Arguments arguments = {};
  };

  // Each returns whether it did anything.
  bool advance(Rank& rank);
  bool deliver(int sender);

  backend::Device& device_;
  std::vector<Rank> ranks_;
};

}  // namespace learner::train::selftest
