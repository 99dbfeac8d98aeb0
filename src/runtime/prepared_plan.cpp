#include "runtime/prepared_plan.hpp"

#include "base/clock.hpp"
#include "base/error.hpp"

namespace learner {
namespace {

Arguments bind(const Plan& plan, const Step& step, const RegionBases& bases) {
  const auto at = [&](Address address) {
    return bases[static_cast<std::size_t>(address.region)] + address.offset;
  };
  const auto operand = [&](TensorId id) -> Arguments::Operand {
    if (id == TensorId::none) return {};
    return {at(plan[id].address), plan[id].type};
  };
  Arguments arguments;
  for (const TensorId input : step.node.inputs) arguments.inputs.push_back(operand(input));
  for (const TensorId output : step.node.outputs) arguments.outputs.push_back(operand(output));
  arguments.scratch = at({Region::arena, step.scratch_offset});
  arguments.scratch_bytes = step.scratch_bytes;
  return arguments;
}

}  // namespace

PreparedPlan::PreparedPlan(Device& device, const Plan& plan, const RegionBases& bases)
    : device_(device), plan_(plan), events_(plan.steps.size()) {
  for (const Step& step : plan.steps) {
    kernels_.push_back(with_context(fmt::format("layer \"{}\"", step.node.label.layer), [&] {
      return device.prepare(*step.node.op, bind(plan, step, bases), step.stream);
    }));
    for (const std::size_t awaited : step.waits) events_[awaited] = device.make_event();
  }
  for (const std::size_t awaited : plan.joins) events_[awaited] = device.make_event();
}

void PreparedPlan::launch_step(std::size_t position) {
  const Step& step = plan_.steps[position];
  for (const std::size_t awaited : step.waits) device_.wait(step.stream, *events_[awaited]);
  kernels_[position]();
  if (events_[position]) device_.record(step.stream, *events_[position]);
}

void PreparedPlan::launch() {
  for (std::size_t position = 0; position < kernels_.size(); ++position) launch_step(position);
  for (const std::size_t awaited : plan_.joins) device_.wait(StreamId::compute, *events_[awaited]);
}

std::vector<double> PreparedPlan::time_steps() {
  std::vector<double> seconds;
  device_.synchronize();
  for (std::size_t position = 0; position < kernels_.size(); ++position) {
    const Stopwatch watch;
    launch_step(position);
    device_.synchronize();
    seconds.push_back(watch.seconds());
  }
  return seconds;
}

}  // namespace learner
