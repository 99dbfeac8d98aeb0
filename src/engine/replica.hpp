#pragma once

#include "backend/runtime/device.hpp"
#include "backend/runtime/state.hpp"
#include "compiler/graph/topology.hpp"
#include "distributed/comm/world.hpp"
#include "engine/live_parameters.hpp"
#include "engine/model.hpp"

namespace learner::engine {

// A model on one rank's device: its State, and the arena that its nets share.
struct Replica : Immovable {
  // Every rank makes one at the same point, and they check that their data and plans agree.
  Replica(distributed::World& world, backend::Device& device, const Model& model,
          std::uint64_t seed);

  distributed::World& world;
  backend::Device& device;
  const Model& model;
  std::uint64_t seed;
  backend::Buffer arena;
  backend::State state;
  LiveParameters parameters{state};
  bool is_in_host_layer = false;
};

// Checks that the ranks are in step. Every rank makes each call at the same point.

// "host a (ranks 0,2) and host b (rank 1)".
std::string describe_ranks(const distributed::World& world, const std::vector<int>& ranks);

// Returns the options, with factor exchange turned off unless the ranks' matmuls are bit-identical.
compiler::ExchangeOptions agree_on_exchange(distributed::World& world,
                                            const backend::Device& device,
                                            compiler::ExchangeOptions options);

// These throw an error that names the hosts that differ.
void check_same_data(distributed::World& world, const Model& model);
void check_same_collectives(distributed::World& world, const Model& model);
void check_same_weights(distributed::World& world, std::uint64_t own_checksum);

// Runs each kind of collective as the job's plans will, from small to large. NCCL takes device
// memory for a peer or an algorithm at its first use, up to 2.6 GiB among eight H100s, so what is
// free can be read only after this. Every rank calls it at the same point.
void connect_ranks(backend::Device& device, const compiler::DataParallelConfig& parallel);

}  // namespace learner::engine
