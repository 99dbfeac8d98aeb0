#pragma once

#include <string>
#include <vector>

#include "runtime/spans.hpp"

namespace learner {

// What a device was measured to do in a second, in a large matrix product and in a large copy.
struct DeviceLimits {
  double flops, memory_bytes;
};

// A table of the ops of a step, and then one of its layers, with their means over `steps`. Each of
// those holds the runs of the same plans.
std::vector<std::string> time_tables(const std::vector<std::vector<PlanSpans>>& steps,
                                     const DeviceLimits& limits);

// Of the time of all those ops.
double forward_share(const std::vector<std::vector<PlanSpans>>& steps);

}  // namespace learner
