#include "backend/cuda/cost.hpp"

#include <algorithm>
#include <array>

#include "backend/cuda/convolution_ways.hpp"
#include "backend/cuda/launch_count.hpp"
#include "backend/runtime/prepared_plan.hpp"
#include "compiler/ops/host.hpp"
#include "compiler/ops/library.hpp"

namespace learner::backend::cuda {
namespace {

constexpr std::array<GpuLimits, 9> kKnownGpus{{
    {"h100", "H100 80GB HBM3", 67e12, 495e12, 989e12, 989e12, 3.35e12, 80},
    {"h100-pcie", "H100 PCIe", 51e12, 378e12, 756e12, 756e12, 2.0e12, 80},
    {"h200", "H200", 67e12, 495e12, 989e12, 989e12, 4.8e12, 141},
    {"a100", "A100-SXM4-80GB", 19.5e12, 156e12, 312e12, 312e12, 2.039e12, 80},
    {"a100-40gb", "A100-SXM4-40GB", 19.5e12, 156e12, 312e12, 312e12, 1.555e12, 40},
    {"l40s", "L40S", 91.6e12, 183e12, 362e12, 362e12, 0.864e12, 48},
    {"l4", "L4", 30.3e12, 60e12, 121e12, 121e12, 0.3e12, 24},
    {"v100", "V100-SXM2-32GB", 15.7e12, 0, 0, 125e12, 0.9e12, 32},
    {"t4", "T4", 8.1e12, 0, 0, 65e12, 0.32e12, 16},
}};

// Only whether an operand is present decides what is launched, so any address will do.
Index functor_launches(const compiler::Plan& plan, const compiler::Step& step) {
  static std::byte anywhere;
  RegionBases bases;
  bases.fill(&anywhere);
  return launch_counters().find(*step.node.op)(*step.node.op, arguments_of(plan, step, bases));
}

// What our own kernels add to the one call of cuDNN, or to our depthwise kernel.
Cost around_convolution(const ops::Convolution::Params& params, std::size_t scratch_bytes,
                        const Settings& settings) {
  Cost cost;
  if (params.adds_bias && (settings.deterministic || is_depthwise(params))) {
    cost.add({1, 2.0 * static_cast<double>(element_count(params.y) * size_of(params.y_type()))});
  }
  if (is_depthwise(params)) {
    cost.launches += params.direction == ops::Convolution::Direction::weights ? 0 : 1;
  } else if (const auto folded = FoldedConvolution::of(params, scratch_bytes);
             folded && prefers_folding(params, settings.precision)) {
    cost.add({2, 2.0 * static_cast<double>(folded->x_bytes + folded->w_bytes)});
  }
  return cost;
}

// The kernels that turn the TimeLedger to the exchange and back.
Index clock_launches(const compiler::Plan& plan) {
  Index waits = awaits_exchange(plan, compiler::StreamId::compute, plan.joins) ? 1 : 0;
  for (const compiler::Step& step : plan.steps)
    waits += awaits_exchange(plan, step.node.stream, step.waits) ? 1 : 0;
  return 2 * waits;
}

}  // namespace

KernelTable<CountLaunches>& launch_counters() {
  static KernelTable<CountLaunches> counters;
  return counters;
}

double GpuLimits::flops(compiler::Precision precision) const {
  return std::array{fp32_flops, tf32_flops, bf16_flops, fp16_flops}.at(
      static_cast<std::size_t>(precision));
}

std::span<const GpuLimits> known_gpus() { return kKnownGpus; }

const GpuLimits* limits_of(std::string_view driver_name) {
  const auto* found = std::ranges::find_if(kKnownGpus, [&](const GpuLimits& gpu) {
    return driver_name.ends_with(std::string(" ") + gpu.driver_name);
  });
  return found != kKnownGpus.end() ? found : nullptr;
}

void Cost::add(const Cost& more, int times) {
  launches += more.launches * times;
  bytes += more.bytes * times;
  flops += more.flops * times;
  least_seconds += more.least_seconds * times;
}

Cost cost_of(const compiler::Plan& plan, const compiler::Step& step, const Settings& settings,
             const GpuLimits& gpu) {
  const compiler::Node& node = step.node;
  const compiler::OpTraits traits = node.op->traits();
  if (node.as<ops::Copy>() != nullptr || node.as<ops::HostCall>() != nullptr) return {};
  if (traits.is_collective) return {1};
  Cost cost{ops::as_library_op(*node.op) ? 1 : functor_launches(plan, step),
            static_cast<double>(plan.operand_bytes(step)), traits.flops};
  if (const auto* convolution = node.as<ops::Convolution>())
    cost.add(around_convolution(convolution->params, step.scratch_bytes, settings));
  // A layer that mixed precision leaves in fp32 runs in TF32 where the GPU has it.
  const bool is_left = cost.flops > 0 && !is_narrow(plan[node.inputs[0]].type) &&
                       settings.precision != compiler::Precision::fp32;
  const double rate =
      std::max(gpu.flops(is_left ? compiler::Precision::tf32 : settings.precision), gpu.fp32_flops);
  using Limit = std::pair<double, const char*>;
  std::tie(cost.least_seconds, cost.bound) = std::ranges::max(
      {Limit{static_cast<double>(cost.launches) * kLeastLaunchSeconds, "launch rate"},
       Limit{cost.bytes / gpu.memory_bytes, "memory"}, Limit{cost.flops / rate, "arithmetic"}},
      {}, &Limit::first);
  return cost;
}

Cost cost_of(const compiler::Program& program, const Settings& settings, const GpuLimits& gpu) {
  Cost total{2 * Index{program.passes}};  // Each pass reads the clock at both ends.
  for (const compiler::Plan* plan : program.plans()) {
    Cost own{clock_launches(*plan)};
    for (const compiler::Step& step : plan->steps) own.add(cost_of(*plan, step, settings, gpu));
    total.add(own, program.runs_of(*plan));
  }
  return total;
}

}  // namespace learner::backend::cuda
