#pragma once

#include <array>
#include <chrono>
#include <vector>

#include "backend/runtime/device.hpp"
#include "compiler/ops/host.hpp"
#include "compiler/plan/plan.hpp"

namespace learner::backend {

// When the steps of one run of a plan ran, in seconds from its start.
struct PlanSpans {
  struct Span {
    double seconds() const { return end - begin; }
    double begin, end;
  };

  std::shared_ptr<const compiler::Plan> plan;  // It owns the plan only if a Net has handed it on.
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

// The start of each Region in a device's memory.
using RegionBases = std::array<std::byte*, compiler::kRegionCount>;

// The memory of a step's tensors.
compiler::Arguments arguments_of(const compiler::Plan& plan, const compiler::Step& step,
                                 const RegionBases& bases);

// Whether it is the compute stream that waits for those steps, and one of them talks to other
// ranks.
bool awaits_exchange(const compiler::Plan& plan, compiler::StreamId stream,
                     const std::vector<std::size_t>& steps);

// Carries out a plan's HostCall, on the thread that queues the plan. The device has finished the
// work before it.
using HostHandler = std::function<void(const ops::HostCall&, const compiler::Arguments&)>;

// A plan with its kernels and events. Launching it allocates and decides nothing.
class PreparedPlan {
 public:
  PreparedPlan(Device& device, const compiler::Plan& plan, const RegionBases& bases,
               bool autotunes = true, const HostHandler& on_host = {});

  // The device is counting its time as compute; waits for other ranks count as exchange.
  void enqueue();

  // Launches it on an idle device, and waits for it. The streams that compute take turns, so that
  // each step's time is its own.
  PlanSpans run_traced();

 private:
  void wait_for(compiler::StreamId stream, const std::vector<std::size_t>& steps);
  void enqueue_kernel(std::size_t position);

  Device& device_;
  const compiler::Plan& plan_;
  std::vector<Kernel> kernels_;
  std::vector<std::unique_ptr<Event>> events_;  // Null for a step that nothing waits for.
};

}  // namespace learner::backend
