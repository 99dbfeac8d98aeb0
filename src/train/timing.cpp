#include "train/timing.hpp"

#include <algorithm>

#include "base/clock.hpp"

namespace learner {
namespace {

// Timing ops alone is slow and only a guide, so it takes few rounds.
constexpr int kMostOpRounds = 5;
constexpr StepSize kStandingStill{.rate = 0, .momentum = 0.9F};

void add_op_times(const Plan& plan, PreparedPlan& prepared, int rounds,
                  std::vector<LayerTime>& layers) {
  const std::vector<double> seconds = prepared.time_steps();
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    const NodeLabel& label = plan.steps[i].node.label;
    auto layer = std::ranges::find(layers, label.layer, &LayerTime::name);
    if (layer == layers.end()) layer = layers.insert(layer, {label.layer});
    (label.backward ? layer->backward_seconds : layer->forward_seconds) += seconds[i] / rounds;
  }
}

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
  run_steps(runner_, 1);  // The first step touches memory and opens connections.
}

std::vector<LayerTime> NetTimer::time_layers(int iterations) {
  const Program& program = session_.model.nets.front().program;
  std::vector<LayerTime> layers;
  const int rounds = std::min(divide_up(iterations, 4), kMostOpRounds);
  for (int round = 0; round < rounds; ++round) {
    runner_.load_batch(0);
    add_op_times(program.last, runner_.executor().pass(0), rounds, layers);
    if (program.update) add_op_times(*program.update, runner_.executor().update(), rounds, layers);
  }
  return layers;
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
  Batches batches(world, device, net, 0,
                  {0, net.net.graph.batch, world.size(), world.rank(), world.size()});
  for (int i = 0; i < iterations; ++i) {
    batches.take();
    batches.give_back();
  }
  return std::ranges::max(world.gather(watch.seconds())) / iterations;
}

}  // namespace learner
