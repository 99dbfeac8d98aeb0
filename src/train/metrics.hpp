#pragma once

// The figures of a net's metric layers.

#include "comm/world.hpp"
#include "layers/net.hpp"
#include "runtime/report.hpp"

namespace learner {

// Rank 0 computes them from what it has gathered, and all ranks add them to `outputs`.
void add_metrics(World& world, const Net& net, const Recordings& all,
                 std::vector<OutputValues>& outputs);

}  // namespace learner
