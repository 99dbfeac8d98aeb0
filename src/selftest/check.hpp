#pragma once

#include <set>
#include <typeindex>

#include "comm/world.hpp"
#include "runtime/device.hpp"
#include "selftest/cases.hpp"

namespace learner::selftest {

// Each is a distance from the reference, relative to the reference's size, for the worst blob.
struct Errors {
  double worst() const;

  double forward = 0;
  double gradient = 0;  // From central differences of the reference.
  double update = 0;    // Of the weights and running sums after the step.
  std::set<std::type_index> ops_run;
};

// The largest error that rounding explains.
constexpr double kFp32Tolerance = 2e-4;
constexpr double kTf32Tolerance = 1e-2;

// Takes one training step of a case on a device, and compares it with the reference. On several
// ranks each computes the same, so the exchange must leave the result as it is.
Errors check_case(const Case& tested, World& world, Device& device);

}  // namespace learner::selftest
