#include "plan/predict.hpp"

#include <algorithm>
#include <array>

#include "ops/copy.hpp"
#include "plan/traffic.hpp"

namespace learner {
namespace {

double link_seconds(const Traffic& traffic, const LinkSpeeds& links) {
  const auto speed = [&](std::size_t dimension) {
    return links.bytes_per_second[std::min(dimension, links.bytes_per_second.size() - 1)];
  };
  double seconds = traffic.bytes.front() / speed(0);
  double leaving = 0;  // What leaves a rack has first left a host.
  for (std::size_t dimension = traffic.bytes.size() - 1; dimension > 0; --dimension) {
    leaving += traffic.bytes[dimension];
    seconds = std::max(seconds, leaving / speed(dimension));
  }
  return seconds + traffic.rounds * links.latency_seconds;
}

// `seconds_for(plan, step)` is how long a step keeps its stream busy.
template <class SecondsFor>
double play(const Program& program, SecondsFor seconds_for) {
  double total = 0;
  for (const Plan* plan : program.plans()) {
    std::array<double, kStreamCount> clocks{};
    std::vector<double> ends;
    for (const Step& step : plan->steps) {
      double& clock = clocks[static_cast<std::size_t>(step.node.stream)];
      for (const std::size_t awaited : step.waits) clock = std::max(clock, ends[awaited]);
      clock += seconds_for(*plan, step);
      ends.push_back(clock);
    }
    const bool repeats = program.accumulate && plan == &*program.accumulate;
    total += std::ranges::max(clocks) * (repeats ? program.passes - 1 : 1);
  }
  return total;
}

}  // namespace

double typical_seconds(const Plan& plan, const Step& step, const Target::Speeds& speeds) {
  if (const auto* copy = step.node.as<ops::Copy>())
    return static_cast<double>(copy->bytes) / speeds.bytes_to_host;
  return speeds.seconds_for(step.node.op->traits().flops, plan.operand_bytes(step));
}

double typical_seconds(const Program& program, const Target::Speeds& speeds) {
  return play(program, [&](const Plan& plan, const Step& step) {
    return step.node.op->traits().is_collective ? 0 : typical_seconds(plan, step, speeds);
  });
}

Prediction predict(const Program& spread_out, const Program& alone, double step_seconds,
                   const LinkSpeeds& links, const Target::Speeds& speeds) {
  const auto typical = [&](const Plan& plan, const Step& step) {
    return typical_seconds(plan, step, speeds);
  };
  const double slowness = step_seconds / play(alone, typical);
  const auto on_links = [&](const Plan& /*plan*/, const Step& step) {
    return link_seconds(traffic_of(step, spread_out.spread), links);
  };
  const double predicted = play(spread_out, [&](const Plan& plan, const Step& step) {
    return step.node.op->traits().is_collective ? on_links(plan, step)
                                                : slowness * typical(plan, step);
  });
  return {predicted, play(spread_out, on_links), step_seconds / predicted};
}

}  // namespace learner
