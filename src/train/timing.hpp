#pragma once

#include <string>
#include <vector>

#include "train/session.hpp"

namespace learner {

struct Timing {
  struct Part {
    std::string name;  // A layer; the layers that were fused into it count with it.
    double forward_seconds = 0;
    double backward_seconds = 0;
  };

  std::vector<Part> parts;  // Each op is timed alone, so nothing overlaps here.
  double step_seconds = 0;  // Of whole steps as training runs them, on the slowest rank.
};

// Times the session's first net, at a rate of zero. Every rank calls it.
Timing time_steps(Session& session, int iterations);

}  // namespace learner
