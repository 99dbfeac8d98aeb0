#include "backend/runtime/prepared_plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/process.hpp"
#include "compiler/ops/collectives.hpp"

namespace learner::backend {

using compiler::Arguments;
using compiler::Step;
using compiler::StreamId;
using compiler::TensorId;

namespace {

Kernel prepare(Device& device, const compiler::Node& node, const Arguments& arguments,
               const HostHandler& on_host) {
  if (const auto* call = node.as<ops::HostCall>()) {
    return [&device, call, arguments, on_host] {
      device.synchronize();
      on_host(*call, arguments);
    };
  }
  const auto* copy = node.as<ops::Copy>();
  if (copy == nullptr) return device.prepare(*node.op, arguments, node.stream);
  return [&device, stream = node.stream, to = arguments.out(0), from = arguments.in(0), copy] {
    device.copy(stream, to, from, copy->bytes);
  };
}

// The first step's kernel runs the whole sweep.
Kernel prepare_sweep(Device& device, const compiler::Plan& plan, const Step& first,
                     const RegionBases& bases) {
  if (first.sweep.steps == 0) return [] {};
  std::vector<BoundOp> ops;
  for (const Step& step : std::span(&first, first.sweep.steps))
    ops.push_back({step.node.op.get(), arguments_of(plan, step, bases)});
  return device.prepare_sweep(ops, first.sweep);
}

// If it is a collective in the compute stream.
Kernel counted_as_exchange(Device& device, const compiler::Node& node, Kernel kernel) {
  if (node.stream != StreamId::compute || !node.op->traits().is_collective) return kernel;
  return [&device, kernel = std::move(kernel)] {
    device.spend_time_on(TimeUse::exchange);
    kernel();
    device.spend_time_on(TimeUse::compute);
  };
}

}  // namespace

PassTimes pass_times(const std::vector<PlanSpans>& runs) {
  PassTimes times;
  for (const PlanSpans& run : runs) {
    const auto communicates = [&](std::size_t step) {
      return run.plan->steps[step].node.stream == StreamId::communication;
    };
    double computed_until = 0;
    for (std::size_t i = 0; i < run.steps.size(); ++i) {
      const Step& step = run.plan->steps[i];
      const PlanSpans::Span& span = run.steps[i];
      const bool is_collective = step.node.op->traits().is_collective;
      if (communicates(i) || is_collective) times.exchanging += span.seconds();
      if (!computes(step.node.stream)) continue;
      if (is_collective) times.waiting += span.seconds();
      if (std::ranges::any_of(step.waits, communicates))
        times.waiting += span.begin - computed_until;
      computed_until = span.end;
    }
    if (std::ranges::any_of(run.plan->joins, communicates))
      times.waiting += run.seconds - computed_until;
    times.whole += run.seconds;
  }
  return times;
}

Arguments arguments_of(const compiler::Plan& plan, const Step& step, const RegionBases& bases) {
  const auto at = [&](compiler::Address address) {
    return bases[static_cast<std::size_t>(address.region)] + address.offset;
  };
  const auto operand = [&](TensorId id) -> Arguments::Operand {
    if (id == TensorId::none) return {};
    const compiler::Tensor& tensor = plan[id];
    if (!tensor.within)
      return {at(tensor.address), tensor.type, 0, tensor.in_arena(), tensor.bytes()};
    const auto [whole, first, row_stride] = *tensor.within;
    return {at(plan[whole].address) + first * compiler::size_of(tensor.type), tensor.type,
            row_stride, plan[whole].in_arena(), tensor.bytes()};
  };
  Arguments arguments;
  for (const TensorId input : step.node.inputs) arguments.inputs.push_back(operand(input));
  for (const TensorId output : step.node.outputs) arguments.outputs.push_back(operand(output));
  arguments.scratch = at({compiler::Region::arena, step.scratch_offset});
  arguments.scratch_bytes = step.scratch_bytes;
  return arguments;
}

PreparedPlan::PreparedPlan(Device& device, const compiler::Plan& plan, const RegionBases& bases,
                           bool autotunes, const HostHandler& on_host)
    : device_(device), plan_(plan), events_(plan.steps.size()) {
  for (const Step& step : plan.steps) {
    kernels_.push_back(with_context(fmt::format("layer \"{}\"", step.node.label.layer), [&] {
      if (step.sweep.steps != 1) return prepare_sweep(device, plan, step, bases);
      Arguments arguments = arguments_of(plan, step, bases);
      arguments.autotunes = autotunes;
      return counted_as_exchange(device, step.node, prepare(device, step.node, arguments, on_host));
    }));
    note_progress();
    for (const std::size_t awaited : step.waits) events_[awaited] = device.make_event();
  }
  for (const std::size_t awaited : plan.joins) events_[awaited] = device.make_event();
}

bool awaits_exchange(const compiler::Plan& plan, StreamId stream,
                     const std::vector<std::size_t>& steps) {
  return stream == StreamId::compute && std::ranges::any_of(steps, [&](std::size_t awaited) {
           return plan.steps[awaited].node.stream == StreamId::communication;
         });
}

void PreparedPlan::wait_for(StreamId stream, const std::vector<std::size_t>& steps) {
  const bool is_exchange = awaits_exchange(plan_, stream, steps);
  if (is_exchange) device_.spend_time_on(TimeUse::exchange);
  for (const std::size_t awaited : steps) device_.wait(stream, *events_[awaited]);
  if (is_exchange) device_.spend_time_on(TimeUse::compute);
}

void PreparedPlan::enqueue_kernel(std::size_t position) {
  kernels_[position]();
  note_progress();
  if (events_[position]) device_.record(plan_.steps[position].node.stream, *events_[position]);
}

void PreparedPlan::enqueue() {
  for (std::size_t position = 0; position < kernels_.size(); ++position) {
    wait_for(plan_.steps[position].node.stream, plan_.steps[position].waits);
    enqueue_kernel(position);
  }
  wait_for(StreamId::compute, plan_.joins);
}

PlanSpans PreparedPlan::run_traced() {
  device_.synchronize();
  PlanSpans spans{.plan = {std::shared_ptr<void>(), &plan_},
                  .start = std::chrono::steady_clock::now()};
  const std::unique_ptr<Timestamp> start = device_.stamp(StreamId::compute);
  std::vector<std::unique_ptr<Timestamp>> begins;
  std::vector<std::unique_ptr<Timestamp>> ends;
  for (std::size_t position = 0; position < kernels_.size(); ++position) {
    const Step& step = plan_.steps[position];
    wait_for(step.node.stream, step.waits);
    const Kernel timed = [&] {
      begins.push_back(device_.stamp(step.node.stream));
      enqueue_kernel(position);
      ends.push_back(device_.stamp(step.node.stream));
    };
    computes(step.node.stream) ? run_in_turn(device_, step.node.stream, timed) : timed();
  }
  wait_for(StreamId::compute, plan_.joins);
  const std::unique_ptr<Timestamp> end = device_.stamp(StreamId::compute);
  device_.synchronize();
  for (std::size_t i = 0; i < begins.size(); ++i) {
    spans.steps.push_back({begins[i]->seconds_since(*start), ends[i]->seconds_since(*start)});
  }
  spans.seconds = end->seconds_since(*start);
  return spans;
}

}  // namespace learner::backend
