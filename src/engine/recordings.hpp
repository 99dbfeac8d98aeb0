#pragma once

#include "backend/runtime/step_result.hpp"
#include "caffe/layers/net_graph.hpp"
#include "distributed/comm/world.hpp"

namespace learner {

// The values of all batches that metric and HDF5Output layers need, and the files of the latter.

// Throws if so many batches could not be gathered or written.
void prepare_recordings(const World& world, const NetGraph& net, Index batches);

void append(Recordings& all, const Recordings& more);

// Gives rank 0 all ranks' batches, in the order in which they were dealt.
Recordings gather_recordings(World& world, const std::vector<Recordings>& own_batches);

void write_recordings(const World& world, const NetGraph& net, const Recordings& all);

// The figures of a net's metric layers.

// Rank 0 computes them from what it has gathered, and all ranks add them to `outputs`.
void add_metrics(World& world, const NetGraph& net, const Recordings& all,
                 std::vector<OutputValues>& outputs);

}  // namespace learner
