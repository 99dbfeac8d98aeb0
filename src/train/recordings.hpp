#pragma once

// The values of all batches that metric and HDF5Output layers need, and the files of the latter.

#include "comm/world.hpp"
#include "layers/net.hpp"
#include "runtime/report.hpp"

namespace learner {

// Throws if so many batches could not be gathered or written.
void prepare_recordings(const World& world, const Net& net, Index batches);

void append(Recordings& all, const Recordings& more);

// Gives rank 0 all ranks' batches, in the order in which they were dealt.
Recordings gather_recordings(World& world, const std::vector<Recordings>& own_batches);

void write_recordings(const World& world, const Net& net, const Recordings& all);

}  // namespace learner
