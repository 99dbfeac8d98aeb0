#pragma once

#include <array>
#include <vector>

#include "runtime/device.hpp"
#include "runtime/spans.hpp"

namespace learner {

// The start of each Region in a device's memory.
using RegionBases = std::array<std::byte*, kRegionCount>;

// The memory of a step's tensors.
Arguments arguments_of(const Plan& plan, const Step& step, const RegionBases& bases);

// A plan with its kernels and events. Launching it allocates and decides nothing.
class PreparedPlan {
 public:
  PreparedPlan(Device& device, const Plan& plan, const RegionBases& bases);

  // The device is counting its time as compute; waits for other ranks count as exchange.
  void launch();

  // Launches it in the same way on an idle device, and waits for it.
  PlanSpans run_traced();

 private:
  void wait_for(StreamId stream, const std::vector<std::size_t>& steps);
  void launch_kernel(std::size_t position);

  Device& device_;
  const Plan& plan_;
  std::vector<Kernel> kernels_;
  std::vector<std::unique_ptr<Event>> events_;  // Null for a step that nothing waits for.
};

}  // namespace learner
