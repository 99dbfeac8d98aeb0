#pragma once

#include "runtime/device.hpp"

namespace learner {

// Fills device memory with seeded values from -1 to 1, which are exact in every precision. Work is
// timed on these, because a device draws less power for zeros and may then run faster.
void fill_with_random_values(Device& device, const Arguments::Operand& operand, Index count);

}  // namespace learner
