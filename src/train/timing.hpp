#pragma once

#include "train/net_runner.hpp"
#include "train/session.hpp"

namespace learner {

// Times the session's first net, at a rate of zero. Every rank makes each call.
class NetTimer {
 public:
  explicit NetTimer(Session& session);

  // Runs a few steps, and waits for each of their plans.
  std::vector<std::vector<PlanSpans>> trace_steps(int iterations);

  // The seconds for a whole step as training runs it, on the slowest rank.
  double time_steps(int iterations);

 private:
  Session& session_;
  NetRunner runner_;
};

// The seconds for a batch of the model's first net when the loader has the rank to itself, on the
// slowest rank. Every rank calls it.
double time_loader(World& world, Device& device, const Model& model, int iterations);

}  // namespace learner
