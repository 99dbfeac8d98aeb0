#pragma once

#include "comm/world.hpp"
#include "ops/update.hpp"
#include "runtime/device.hpp"
#include "selftest/errors.hpp"

namespace learner::selftest {

// Takes a few steps on blobs whose gradients are known, and compares the weights and histories with
// the rules' definitions.
Errors check_update(const ops::TrustRule& trust, const ops::Descent& descent, World& world,
                    Device& device);

}  // namespace learner::selftest
