#pragma once

#include "runtime/device.hpp"

namespace learner {

// From -1 to 1, and exact in every precision.
float random_value(std::uint64_t seed, Index index);

// Fills device memory with those. Work is timed on them, because a device draws less power for
// zeros and may then run faster.
void fill_with_random_values(Device& device, const Arguments::Operand& operand, Index count,
                             std::uint64_t seed);

}  // namespace learner
