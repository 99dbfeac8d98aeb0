#pragma once

// The files of HDF5Output layers.

#include "comm/world.hpp"
#include "layers/net.hpp"
#include "runtime/report.hpp"

namespace learner {

// Throws if so many batches could not be written.
void prepare_recordings(const World& world, const Net& net, Index batches);

void append(Recordings& all, const Recordings& more);

// Gives rank 0 all ranks' batches, in the order in which they were dealt.
Recordings gather_recordings(World& world, const std::vector<Recordings>& own_batches);

void write_recordings(const World& world, const Net& net, const Recordings& all);

}  // namespace learner
