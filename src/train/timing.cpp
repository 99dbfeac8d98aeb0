#include "train/timing.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "train/net_runner.hpp"

namespace learner {
namespace {

// Timing ops alone is slow and only a guide, so it takes few rounds.
constexpr int kMostOpRounds = 5;

void add_op_times(const Plan& plan, PreparedPlan& prepared, int rounds, Timing& timing) {
  const std::vector<double> seconds = prepared.time_steps();
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    const NodeLabel& label = plan.steps[i].node.label;
    auto part = std::ranges::find(timing.parts, label.layer, &Timing::Part::name);
    if (part == timing.parts.end()) part = timing.parts.insert(part, {label.layer});
    (label.backward ? part->backward_seconds : part->forward_seconds) += seconds[i] / rounds;
  }
}

void run_steps(NetRunner& runner, int count) {
  for (int i = 0; i < count; ++i) {
    if (runner.pending_reports() == Executor::kInFlight) runner.take_report();
    runner.launch_step(0);
  }
  while (runner.pending_reports() > 0) runner.take_report();
}

}  // namespace

Timing time_steps(Session& session, int iterations) {
  const CompiledNet& net = session.model.nets.front();
  NetRunner runner(session, net, 0, session.world.size());
  run_steps(runner, 1);  // The first step touches memory and opens connections.

  Timing timing;
  const int rounds = std::min(divide_up(iterations, 4), kMostOpRounds);
  for (int round = 0; round < rounds; ++round) {
    runner.load_batch(0);
    add_op_times(net.program.last, runner.executor().pass(0), rounds, timing);
    if (!net.program.update) continue;
    add_op_times(*net.program.update, runner.executor().update(), rounds, timing);
  }

  session.world.barrier();
  const Stopwatch watch;
  run_steps(runner, iterations);
  timing.step_seconds = std::ranges::max(session.world.gather(watch.seconds())) / iterations;
  return timing;
}

}  // namespace learner
