#pragma once

#include "passes/spread.hpp"
#include "runtime/device.hpp"

namespace learner {

// Runs each kind of collective as the job's plans will, from small to large. NCCL takes device
// memory for a peer or an algorithm at its first use, up to 2.6 GiB among eight H100s, so what is
// free can be read only after this. Every rank calls it at the same point.
void connect_ranks(Device& device, const Spread& spread);

}  // namespace learner
