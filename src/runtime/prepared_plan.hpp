#pragma once

#include <array>
#include <vector>

#include "plan/plan.hpp"
#include "runtime/device.hpp"

namespace learner {

// The start of each Region in a device's memory.
using RegionBases = std::array<std::byte*, kRegionCount>;

// A plan with its kernels and events. Launching it allocates and decides nothing.
class PreparedPlan {
 public:
  PreparedPlan(Device& device, const Plan& plan, const RegionBases& bases);

  void launch();

  // Runs the steps one at a time, and gives the seconds that each took.
  std::vector<double> time_steps();

 private:
  void launch_step(std::size_t position);

  Device& device_;
  const Plan& plan_;
  std::vector<Kernel> kernels_;
  std::vector<std::unique_ptr<Event>> events_;  // Null for a step that nothing waits for.
};

}  // namespace learner
