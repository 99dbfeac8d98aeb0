#include "plan/training.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "ops/deposit.hpp"
#include "passes/differentiate.hpp"

namespace learner {
namespace {

Index floats_in(std::size_t bytes) { return static_cast<Index>(bytes / sizeof(float)); }

void deposit(Graph& graph, TensorId value, std::size_t offset, float keep, bool restarts = true) {
  const Index count = graph[value].count();
  graph.emit(ops::Deposit({count, keep, restarts}), {value, graph.pass_values},
             {graph.add_range({Region::exchange, offset}, count)});
}

// With one pass there is nothing to keep, which lets the deposit be elided.
float keep_between(int passes, float keep) { return passes > 1 ? keep : 0; }

// Calls `visit` with the number of each chunk of a parameter, counted from byte `origin`.
template <class Visit>
void for_chunks(const ParameterTable& table, const StateLayout& state, ParameterId id,
                std::size_t origin, Visit visit) {
  const std::size_t first = (state.offsets[id] - origin) / kAlignment;
  for (std::size_t i = 0; i < padded_bytes(table.parameters[id]) / kAlignment; ++i)
    visit(first + i);
}

TensorId multiplier_table(Graph& graph, const ParameterTable& table, const StateLayout& state) {
  std::vector<float> values(2 * state.learned_end / kAlignment);
  for (ParameterId id = 0; id < table.parameters.size(); ++id) {
    if (!state.learns(id)) continue;
    for_chunks(table, state, id, 0, [&](std::size_t chunk) {
      values[2 * chunk] = table.parameters[id].rate_multiplier;
      values[2 * chunk + 1] = table.parameters[id].decay_multiplier;
    });
  }
  return graph.add_constant({std::ssize(values)}, values);
}

// What a whole step keeps of each running sum: every deposit of every pass takes its share.
TensorId keep_table(Graph& graph, const ParameterTable& table, const StateLayout& state,
                    int passes) {
  std::vector<float> values((state.sums_end - state.learned_end) / kAlignment, 1);
  for (const Graph::RunningSum& sum : graph.running_sums) {
    const auto keep = static_cast<float>(std::pow(sum.keep, passes));
    for_chunks(table, state, sum.parameter, state.learned_end,
               [&](std::size_t chunk) { values[chunk] *= keep; });
  }
  return graph.add_constant({std::ssize(values)}, values);
}

}  // namespace

ReportLayout emit_report(Graph& graph, std::size_t begin, int passes) {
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
  for (const Graph::Output& output : graph.outputs) {
    const Tensor& tensor = graph[output.tensor];
    report.outputs.push_back(
        {output.name, output.loss_weight, reserve(tensor.bytes()), tensor.count()});
    deposit(graph, output.tensor, report.outputs.back().offset, 0);
  }
  report.shared_end = report.end;

  report.gate = reserve(sizeof(ops::UpdateGate));
  for (const Graph::Check& check : graph.checks) {
    report.faults.push_back(reserve(sizeof(Fault)));
    graph[check.fault].address = {Region::exchange, report.faults.back()};
  }
  return report;
}

void emit_gradients(Graph& graph, const StateLayout& state, int passes) {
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
  differentiate(graph, variables, [&](std::size_t variable, TensorId gradient) {
    deposit(graph, gradient, offsets[variable], keep_between(passes, 1));
  });
}

void emit_update(Graph& graph, const ParameterTable& table, const StateLayout& state,
                 const ReportLayout& report, const Training& training) {
  graph.label = {"update", true};
  const auto ranks = static_cast<float>(training.ranks);
  const Index learned = floats_in(state.learned_end);
  const TensorId gradients = graph.add_range({Region::exchange, 0}, learned);
  const TensorId gate =
      graph.add_range({Region::exchange, report.gate}, floats_in(sizeof(ops::UpdateGate)));
  graph.emit(ops::GradientNorm(
                 {learned, ranks, static_cast<float>(training.passes), training.rule.clip_norm}),
             {gradients, graph.add_range({Region::exchange, report.loss}, 1), graph.error_flag},
             {gate});
  if (learned > 0) {
    graph.emit(ops::SgdUpdate(training.rule, learned / ops::kChunk),
               {gradients, multiplier_table(graph, table, state), gate, graph.pass_values},
               {graph.add_range({Region::weights, 0}, learned),
                graph.add_range({Region::history, 0}, learned)});
  }
  if (const Index sums = floats_in(state.sums_end - state.learned_end); sums > 0) {
    graph.emit(ops::RunningSumUpdate(sums / ops::kChunk, ranks),
               {graph.add_range({Region::exchange, state.learned_end}, sums),
                keep_table(graph, table, state, training.passes), gate},
               {graph.add_range({Region::weights, state.learned_end}, sums)});
  }
}

}  // namespace learner
