#pragma once

#include <cstdint>

#include "base/host_device.hpp"

namespace learner {

// What the compute stream does. In `exchange` it stands still for other ranks.
enum class TimeUse { idle, compute, exchange };

// The nanoseconds that a compute stream has spent, by the clock of its device. It starts as zeros.
struct TimeLedger {
  LEARNER_KERNEL void turn_to(TimeUse next, std::uint64_t now) {
    if (use == TimeUse::compute) compute += now - since;
    if (use == TimeUse::exchange) exchange += now - since;
    since = now;
    use = next;
  }

  std::uint64_t compute, exchange, since;
  TimeUse use;
};

}  // namespace learner
