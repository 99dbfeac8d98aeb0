#pragma once

#include <chrono>
#include <vector>

#include "plan/plan.hpp"

namespace learner {

// When the steps of one run of a plan ran, in seconds from its start.
struct PlanSpans {
  struct Span {
    double seconds() const { return end - begin; }
    double begin, end;
  };

  const Plan* plan;
  std::chrono::steady_clock::time_point start;
  std::vector<Span> steps = {};
  double seconds = 0;
};

// In seconds.
struct PassTimes {
  double whole = 0;
  double exchanging = 0;  // Beside compute or not.
  double waiting = 0;     // In which compute stood still for the exchange.
};

PassTimes pass_times(const std::vector<PlanSpans>& runs);

}  // namespace learner
