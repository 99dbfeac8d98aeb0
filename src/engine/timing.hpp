#pragma once

#include "backend/runtime/device.hpp"
#include "engine/net.hpp"
#include "engine/replica.hpp"

namespace learner::engine {

// Times the replica's first net, with a learning rate of zero. Every rank makes each call.
class NetTimer {
 public:
  explicit NetTimer(Replica& replica);

  // Runs a few steps, and waits for each of their plans.
  std::vector<std::vector<backend::PlanSpans>> trace_steps(int iterations);

  // The seconds for a whole step as training runs it, on the slowest rank.
  double time_steps(int iterations);
  // The same for a replica that is alone, if it waits for all ranks of `job` after each step.
  double time_steps_in_lockstep(int iterations, distributed::World& job);

 private:
  Replica& replica_;
  Net net_;
};

// The seconds for a batch of the model's first net when the loader has the rank to itself, on the
// slowest rank. Every rank calls it.
double time_loader(distributed::World& world, backend::Device& device, const Model& model,
                   int iterations);

// A device's measured throughput, in a large matmul and in a large copy.
struct DeviceLimits {
  double flops, memory_bytes;
};

// Takes a fraction of a second, and allocates memory temporarily.
DeviceLimits measure_limits(backend::Device& device);

}  // namespace learner::engine
