#include "plan/training.hpp"

#include <set>
#include <utility>

#include "ops/curve.hpp"
#include "ops/deposit.hpp"
#include "ops/total.hpp"
#include "passes/differentiate.hpp"

namespace learner {
namespace {

void deposit(Graph& graph, TensorId value, std::size_t offset, float keep, bool restarts = true,
             int period = INT32_MAX) {
  const Index count = graph[value].count();
  graph.emit(ops::Deposit({count, keep, restarts, period}), {value, graph.pass_values},
             {graph.add_range({Region::exchange, offset}, count)});
}

// With one pass there is nothing to keep, which lets the deposit be elided.
float keep_between(int passes, float keep) { return passes > 1 ? keep : 0; }

void deposit_magnitude(Graph& graph, TensorId x, std::size_t offset, int passes) {
  const TensorId sum = ops::total(graph, ops::curve(graph, x, {ops::Curve::Kind::abs}));
  deposit(graph, ops::linear(graph, sum, 1 / static_cast<float>(graph[x].count())), offset,
          keep_between(passes, 1));
}

}  // namespace

ReportLayout emit_report(Graph& graph, std::size_t begin, int passes, int slices) {
  ReportLayout report;
  report.begin = report.end = begin;
  const auto reserve = [&](std::size_t bytes) {
    return std::exchange(report.end, report.end + round_up(bytes, kAlignment));
  };
  graph.label = {"outputs"};

  report.requests = reserve(sizeof(Requests));
  const std::size_t requests =
      graph[graph.pass_values].address.offset + offsetof(PassValues, requests);
  deposit(graph, graph.add_range({Region::inputs, requests}, floats_in(sizeof(Requests))),
          report.requests, 0);
  report.error_flag = reserve(sizeof(float));
  graph[graph.error_flag].address = {Region::exchange, report.error_flag};
  report.loss = reserve(sizeof(float));
  if (graph.objective != TensorId::none) {
    deposit(graph, graph.objective, report.loss, keep_between(passes, 1));
  }
  const auto deposit_outputs = [&](bool recorded, std::vector<ReportLayout::Output>& places) {
    for (const Graph::Output& output : graph.outputs) {
      if (output.is_recorded != recorded) continue;
      const Tensor& tensor = graph[output.tensor];
      places.push_back({output.name, output.loss_weight, reserve(tensor.bytes()), tensor.count()});
      deposit(graph, output.tensor, places.back().offset, keep_between(slices, 1), true, slices);
    }
  };
  deposit_outputs(false, report.outputs);
  for (const Graph::Probe& probe : graph.probes) {
    report.probes.push_back({reserve(sizeof(float)), reserve(sizeof(float))});
    if (probe.kind != Graph::Probe::Kind::bottom)
      deposit_magnitude(graph, probe.tensor, report.probes.back().value, passes);
  }
  report.shared_end = report.end;

  deposit_outputs(true, report.recordings);

  report.gate = reserve(sizeof(ops::UpdateGate));
  for (const Graph::Check& check : graph.checks) {
    report.faults.push_back(reserve(sizeof(Fault)));
    graph[check.fault].address = {Region::exchange, report.faults.back()};
  }
  graph.exchange_bytes = report.end;
  return report;
}

void emit_gradients(Graph& graph, const StateLayout& state, int passes, ReportLayout& report) {
  graph.label = {"statistics"};
  std::set<ParameterId> begun;
  for (const Graph::RunningSum& sum : graph.running_sums) {
    const bool is_first = begun.insert(sum.parameter).second;
    deposit(graph, sum.value, state.offsets[sum.parameter],
            is_first ? keep_between(passes, sum.keep) : sum.keep, is_first);
  }

  std::vector<TensorId> variables;
  std::vector<std::size_t> offsets;
  for (const Graph::ParameterUse& use : graph.parameters) {
    if (!state.learns(use.parameter)) continue;
    variables.push_back(use.tensor);
    offsets.push_back(state.offsets[use.parameter]);
  }
  std::vector<TensorId> watched;
  watched.reserve(graph.probes.size());
  for (const Graph::Probe& probe : graph.probes) watched.push_back(probe.tensor);
  const auto store = [&](std::size_t variable, TensorId gradient) {
    deposit(graph, gradient, offsets[variable], keep_between(passes, 1));
  };
  const auto measure = [&](std::size_t probe, TensorId gradient) {
    if (graph.probes[probe].kind == Graph::Probe::Kind::top) return;
    deposit_magnitude(graph, gradient, report.probes[probe].gradient, passes);
    report.probes[probe].has_gradient = true;
  };
  differentiate(graph, variables, store, watched, measure);
}

}  // namespace learner
