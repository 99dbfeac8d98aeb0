#pragma once

#include "backend/runtime/step_result.hpp"
#include "caffe/layers/net_graph.hpp"
#include "distributed/comm/world.hpp"

namespace learner::engine {

// The values of all batches that metric and HDF5Output layers need, and the files of the latter.

// Throws if this many batches could not be gathered or written.
void prepare_recordings(const distributed::World& world, const caffe::NetGraph& net, Index batches);

void append(backend::Recordings& all, const backend::Recordings& more);

// Gives rank 0 all ranks' batches, in the order in which they were assigned.
backend::Recordings gather_recordings(distributed::World& world,
                                      const std::vector<backend::Recordings>& own_batches);

void write_recordings(const distributed::World& world, const caffe::NetGraph& net,
                      const backend::Recordings& all);

// The results of a net's metric layers.

// Rank 0 computes them from what it has gathered, and all ranks add them to `outputs`.
void add_metrics(distributed::World& world, const caffe::NetGraph& net,
                 const backend::Recordings& all, std::vector<backend::OutputValues>& outputs);

}  // namespace learner::engine
