#include "compiler/plan/training.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "compiler/ops/layout.hpp"
#include "compiler/ops/random.hpp"
#include "compiler/ops/recurrent.hpp"
#include "compiler/ops/repeat.hpp"
#include "compiler/ops/trust.hpp"
#include "compiler/ops/unary.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

void accumulate(Graph& graph, TensorId value, std::size_t offset, float keep, bool restarts = true,
                int period = INT32_MAX) {
  const Index count = graph[value].count();
  graph.emit(ops::Accumulate({count, keep, restarts, period}), {value, graph.pass_values},
             {graph.add_range({Region::exchange, offset}, count)});
}

// With one pass there is nothing to keep, which lets the Accumulate be elided.
float keep_between(int passes, float keep) { return passes > 1 ? keep : 0; }

void accumulate_magnitude(Graph& graph, TensorId x, std::size_t offset, int passes) {
  const TensorId sum = ops::total(graph, ops::unary(graph, x, {ops::UnaryOp::Kind::abs}));
  accumulate(graph, ops::linear(graph, sum, 1 / static_cast<float>(graph[x].count())), offset,
             keep_between(passes, 1));
}

// A parameter's chunks, counted from the start of the weights.
ops::Run chunks_of(const ParameterTable& table, const StateLayout& state, ParameterId id) {
  return {static_cast<std::int32_t>(state.offsets[id] / kAlignment),
          static_cast<std::int32_t>(padded_bytes(table.parameters[id]) / kAlignment)};
}

// The fraction of each running sum that a whole step keeps: the product over every Accumulate of
// every pass.
TensorId keep_table(Graph& graph, const ParameterTable& table, const StateLayout& state,
                    int passes) {
  std::vector<float> keeps((state.sums_end - state.learned_end) / kAlignment, 1);
  for (const Graph::RunningSum& sum : graph.running_sums) {
    const ops::Run chunks = chunks_of(table, state, sum.parameter);
    const std::size_t first = chunks.first - state.learned_end / kAlignment;
    for (int i = 0; i < chunks.count; ++i) {
      keeps[first + i] *= static_cast<float>(std::pow(sum.keep, passes));
    }
  }
  return graph.add_table(keeps);
}

struct Flat {
  TensorId gradients, weights, narrow_copy, history, gate;
};

// The multipliers that LARS, LARC or LAMB uses instead of the `given` ones.
TensorId trusted_multipliers(Graph& graph, const ParameterTable& table, const StateLayout& state,
                             const ops::UpdateRule& rule, const Flat& flat, TensorId given) {
  constexpr auto kMost = static_cast<std::int32_t>(ops::PieceSums::kMostChunks);
  std::vector<ops::Run> pieces;
  std::vector<ops::Run> blobs;
  for (const ParameterId id : state.learned) {
    const ops::Run chunks = chunks_of(table, state, id);
    blobs.push_back({static_cast<std::int32_t>(pieces.size()), divide_up(chunks.count, kMost)});
    for (std::int32_t done = 0; done < chunks.count; done += kMost) {
      pieces.push_back({chunks.first + done, std::min(kMost, chunks.count - done)});
    }
  }
  const bool turbo = rule.trust.turbo;
  const TensorId sums = graph.add_tensor({ops::PieceSums::kSums, std::ssize(pieces)});
  graph.emit(ops::PieceSums(std::ssize(pieces)),
             {graph.add_table(pieces), flat.weights, flat.gradients,
              turbo ? flat.history : TensorId::none},
             {sums});
  const TensorId chosen = graph.add_like(given);
  const TensorId cosines =
      graph.add_range({Region::history, state.cosines_offset()}, std::ssize(blobs));
  graph.emit(ops::TrustRates(rule, std::ssize(blobs), std::ssize(pieces)),
             {graph.add_table(blobs), sums, given, flat.gate, graph.pass_values},
             {chosen, turbo ? cosines : TensorId::none});
  return chosen;
}

void emit_descent(Graph& graph, const ParameterTable& table, const StateLayout& state,
                  ops::UpdateRule rule, Flat flat) {
  std::vector<std::int32_t> blob_of_chunk;
  std::vector<ops::Multipliers> given;
  for (const ParameterId id : state.learned) {
    blob_of_chunk.insert(blob_of_chunk.end(), chunks_of(table, state, id).count,
                         static_cast<std::int32_t>(given.size()));
    given.push_back({table.parameters[id].rate_multiplier, table.parameters[id].decay_multiplier});
  }
  TensorId multipliers = graph.add_table(given);
  const TensorId blobs = graph.add_table(blob_of_chunk);
  const TensorId second_history =
      rule.descent.histories() < 2
          ? TensorId::none
          : graph.add_range({Region::history, state.learned_end}, floats_in(state.learned_end));
  const auto descend = [&](TensorId directions) {
    graph.emit(ops::SgdUpdate(rule, std::ssize(blob_of_chunk)),
               {flat.gradients, blobs, multipliers, flat.gate, graph.pass_values},
               {flat.weights, flat.history, flat.narrow_copy, second_history, directions});
  };
  if (rule.descent.method == ops::Descent::Method::lamb) {
    const TensorId directions = graph.add_like(flat.gradients);
    descend(directions);
    flat.gradients = directions;
    rule.trust = {ops::TrustRule::Kind::lamb};
  }
  if (rule.trust.kind != ops::TrustRule::Kind::none)
    multipliers = trusted_multipliers(graph, table, state, rule, flat, multipliers);
  descend(TensorId::none);
}

}  // namespace

ResultLayout emit_result(Graph& graph, std::size_t begin, int passes, int micro_batches,
                         bool scales_loss) {
  ResultLayout result;
  result.begin = result.end = begin;
  const auto reserve = [&](std::size_t bytes) {
    return std::exchange(result.end, result.end + round_up(bytes, kAlignment));
  };
  graph.label = {"outputs"};

  result.requests = reserve(sizeof(Requests));
  const std::size_t requests =
      graph[graph.pass_values].address.offset + offsetof(PassValues, requests);
  accumulate(graph, graph.add_range({Region::inputs, requests}, floats_in(sizeof(Requests))),
             result.requests, 0);
  result.error_flag = reserve(sizeof(float));
  graph[graph.error_flag].address = {Region::exchange, result.error_flag};
  result.loss = reserve(sizeof(float));
  if (graph.objective != TensorId::none) {
    accumulate(graph, graph.objective, result.loss, keep_between(passes, 1));
  }
  const auto accumulate_outputs = [&](bool recorded, std::vector<ResultLayout::Output>& places) {
    for (const Graph::Output& output : graph.outputs) {
      if (output.is_recorded != recorded) continue;
      const Tensor& tensor = graph[output.tensor];
      places.push_back({output.name, output.loss_weight, reserve(tensor.bytes()), tensor.count()});
      accumulate(graph, output.tensor, places.back().offset, keep_between(micro_batches, 1), true,
                 micro_batches);
    }
  };
  accumulate_outputs(false, result.outputs);
  for (const Graph::Probe& probe : graph.probes) {
    result.probes.push_back({reserve(sizeof(float)), reserve(sizeof(float))});
    if (probe.kind != Graph::Probe::Kind::bottom)
      accumulate_magnitude(graph, probe.tensor, result.probes.back().value, passes);
  }
  result.shared_end = result.end;

  accumulate_outputs(true, result.recordings);

  result.gate = reserve(sizeof(ops::UpdateGate));
  if (scales_loss) result.loss_scale = reserve(sizeof(float));
  for (const Graph::Check& check : graph.checks) {
    result.faults.push_back(reserve(sizeof(Fault)));
    graph[check.fault].address = {Region::exchange, result.faults.back()};
  }
  graph.exchange_bytes = result.end;
  return result;
}

void emit_gradient_outputs(Graph& graph) {
  std::vector<TensorId> gradients(graph.differentiated.size(), TensorId::none);
  const auto keep = [&](std::size_t index, TensorId gradient) { gradients[index] = gradient; };
  differentiate(graph, graph.differentiated, keep, {}, {});
  graph.label = {"outputs"};
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const TensorId values = gradients[i] == TensorId::none
                                ? ops::fill(graph, graph[graph.differentiated[i]].shape, {}, 0)
                                : ops::to_layout(graph, gradients[i], Layout::plain);
    graph.outputs.push_back({"gradient", values, 0, true});
  }
}

void emit_gradients(Graph& graph, const StateLayout& state, int passes, ResultLayout& result) {
  graph.label = {"statistics"};
  std::set<ParameterId> begun;
  for (const Graph::RunningSum& sum : graph.running_sums) {
    const bool is_first = begun.insert(sum.parameter).second;
    accumulate(graph, sum.value, state.offsets[sum.parameter],
               is_first ? keep_between(passes, sum.keep) : sum.keep, is_first);
  }

  if (result.loss_scale) {
    graph.loss_scale =
        ops::view(graph, graph.add_range({Region::history, state.loss_scale_offset()}, 1), {});
    accumulate(graph, graph.loss_scale, *result.loss_scale, 0);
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
    accumulate(graph, gradient, offsets[variable], keep_between(passes, 1));
  };
  const auto measure = [&](std::size_t probe, TensorId gradient) {
    if (graph.probes[probe].kind == Graph::Probe::Kind::top) return;
    accumulate_magnitude(graph, gradient, result.probes[probe].gradient, passes);
    result.probes[probe].has_gradient = true;
  };
  differentiate(graph, variables, store, watched, measure);
}

void emit_update(Graph& graph, const ParameterTable& table, const StateLayout& state,
                 const ResultLayout& result, const Training& training, TensorId narrow_copy) {
  graph.label = {"update", true};
  const auto ranks = static_cast<float>(training.parallel.ranks());
  const Index learned = floats_in(state.learned_end);
  const Flat flat{
      .gradients = graph.add_range({Region::exchange, 0}, learned),
      .weights = graph.add_range({Region::weights, 0}, learned),
      .narrow_copy = narrow_copy,
      .history = graph.add_range({Region::history, 0}, learned),
      .gate = graph.add_range({Region::exchange, result.gate}, floats_in(sizeof(ops::UpdateGate)))};
  const TensorId loss_scale = result.loss_scale
                                  ? graph.add_range({Region::history, state.loss_scale_offset()},
                                                    floats_in(sizeof(ops::LossScale)))
                                  : TensorId::none;
  graph.emit(
      ops::GradientNorm(
          {learned, ranks, static_cast<float>(training.passes), training.rule.clip_norm}),
      {flat.gradients, graph.add_range({Region::exchange, result.loss}, 1), graph.error_flag},
      {flat.gate, loss_scale});
  if (learned > 0) emit_descent(graph, table, state, training.rule, flat);
  if (const Index sums = floats_in(state.sums_end - state.learned_end); sums > 0) {
    graph.emit(ops::RunningSumUpdate(sums / ops::kChunk, ranks),
               {graph.add_range({Region::exchange, state.learned_end}, sums),
                keep_table(graph, table, state, training.passes), flat.gate},
               {graph.add_range({Region::weights, state.learned_end}, sums)});
  }
  if (const Index averaged = floats_in(state.average_bytes); averaged > 0) {
    graph.emit(ops::AverageUpdate(averaged),
               {graph.add_range({Region::weights, 0}, averaged), flat.gate, graph.pass_values},
               {graph.add_range({Region::history, state.average_offset()}, averaged)});
  }
}

}  // namespace learner::compiler
