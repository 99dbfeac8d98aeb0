#pragma once

#include <algorithm>
#include <cmath>
#include <set>
#include <typeindex>
#include <vector>

#include "base/precision.hpp"
#include "plan/plan.hpp"

namespace learner::selftest {

// Each is a distance from the reference, relative to the reference's size, for the worst blob.
struct Errors {
  double worst() const { return std::max({forward, gradient, update}); }
  void note_ops(const Plan& plan) {
    for (const Step& step : plan.steps) {
      const Op& op = *step.node.op;
      ops_run.insert(typeid(op));
    }
  }

  double forward = 0;
  double gradient = 0;  // From central differences of the reference.
  double update = 0;    // Of the weights and running sums after the step.
  std::set<std::type_index> ops_run;
};

// The largest error that rounding explains.
constexpr double tolerance(Precision precision) {
  if (precision == Precision::fp32) return 2e-4;
  return precision == Precision::tf32 ? 1e-2 : 3e-2;
}

// Raises `worst` to the relative distance of two lists. A value that is not a number is infinitely
// far, and lists near zero are compared absolutely.
template <class Values>
void compare(double& worst, const Values& got, const std::vector<double>& want) {
  double distance = got.size() == want.size() ? 0 : INFINITY;
  double size = 0;
  for (std::size_t i = 0; i < std::min(got.size(), want.size()); ++i) {
    distance = std::hypot(distance, got[i] - want[i]);
    size = std::hypot(size, want[i]);
  }
  worst = std::max(worst, std::isnan(distance) ? INFINITY : distance / std::max(size, 0.1));
}

}  // namespace learner::selftest
