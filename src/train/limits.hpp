#pragma once

#include "report/op_times.hpp"
#include "runtime/device.hpp"

namespace learner {

// Takes a fraction of a second, and memory that it frees again.
DeviceLimits measure_limits(Device& device);

}  // namespace learner
