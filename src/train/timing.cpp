#include "train/timing.hpp"

#include <algorithm>

#include "base/clock.hpp"

namespace learner {
namespace {

// The times of ops are only a guide, so they take few steps.
constexpr int kMostTracedSteps = 10;
constexpr StepSize kStandingStill{.rate = 0, .momentum = 0.9F};

void run_steps(NetRunner& runner, int count) {
  for (int i = 0; i < count; ++i) {
    if (runner.pending_reports() == Executor::kInFlight) runner.take_report();
    runner.launch_step(kStandingStill);
  }
  while (runner.pending_reports() > 0) runner.take_report();
}

}  // namespace

NetTimer::NetTimer(Session& session)
    : session_(session), runner_(session, session.model.nets.front(), 0, session.world.size()) {
  run_steps(runner_, 2);  // The first touches memory and opens connections; the second is captured.
}

std::vector<std::vector<PlanSpans>> NetTimer::trace_steps(int iterations) {
  std::vector<std::vector<PlanSpans>> steps(std::min(divide_up(iterations, 4), kMostTracedSteps));
  for (std::vector<PlanSpans>& step : steps) {
    step = runner_.trace_step(kStandingStill);
    runner_.take_report();
  }
  return steps;
}

double NetTimer::time_steps(int iterations) {
  session_.world.barrier();
  const Stopwatch watch;
  run_steps(runner_, iterations);
  return std::ranges::max(session_.world.gather(watch.seconds())) / iterations;
}

double time_loader(World& world, Device& device, const Model& model, int iterations) {
  const CompiledNet& net = model.nets.front();
  if (net.sources.empty()) net.net.origin.fail("", "--data_only needs a net with a data layer");
  world.barrier();
  const Stopwatch watch;  // The loader starts at once, so no batch is made before this.
  Batches batches(
      world, device, net, 0,
      {0, net.net.graph.batch, world.size(), world.rank(), world.size(), net.program.slices});
  for (Index i = 0; i < Index{iterations} * net.program.slices; ++i) {
    batches.take();
    batches.give_back();
  }
  return std::ranges::max(world.gather(watch.seconds())) / iterations;
}

}  // namespace learner
