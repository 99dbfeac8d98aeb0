#include "plan/update.hpp"

#include <cmath>

#include "ops/trust.hpp"

namespace learner {
namespace {

// A parameter's chunks, counted from the start of the weights.
ops::Run chunks_of(const ParameterTable& table, const StateLayout& state, ParameterId id) {
  return {static_cast<std::int32_t>(state.offsets[id] / kAlignment),
          static_cast<std::int32_t>(padded_bytes(table.parameters[id]) / kAlignment)};
}

// What a whole step keeps of each running sum: every deposit of every pass takes its share.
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

// The multipliers that LARS or LARC puts in place of those that were `given`.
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
                  const ops::UpdateRule& rule, const Flat& flat) {
  std::vector<std::int32_t> blob_of_chunk;
  std::vector<ops::Multipliers> given;
  for (const ParameterId id : state.learned) {
    blob_of_chunk.insert(blob_of_chunk.end(), chunks_of(table, state, id).count,
                         static_cast<std::int32_t>(given.size()));
    given.push_back({table.parameters[id].rate_multiplier, table.parameters[id].decay_multiplier});
  }
  TensorId multipliers = graph.add_table(given);
  if (rule.trust.kind != ops::TrustRule::Kind::none) {
    multipliers = trusted_multipliers(graph, table, state, rule, flat, multipliers);
  }
  const TensorId second_history =
      rule.descent.histories() < 2
          ? TensorId::none
          : graph.add_range({Region::history, state.learned_end}, floats_in(state.learned_end));
  graph.emit(
      ops::SgdUpdate(rule, std::ssize(blob_of_chunk)),
      {flat.gradients, graph.add_table(blob_of_chunk), multipliers, flat.gate, graph.pass_values},
      {flat.weights, flat.history, flat.narrow_copy, second_history});
}

}  // namespace

void emit_update(Graph& graph, const ParameterTable& table, const StateLayout& state,
                 const ReportLayout& report, const Training& training, TensorId narrow_copy) {
  graph.label = {"update", true};
  const auto ranks = static_cast<float>(training.spread.ranks());
  const Index learned = floats_in(state.learned_end);
  const Flat flat{
      .gradients = graph.add_range({Region::exchange, 0}, learned),
      .weights = graph.add_range({Region::weights, 0}, learned),
      .narrow_copy = narrow_copy,
      .history = graph.add_range({Region::history, 0}, learned),
      .gate = graph.add_range({Region::exchange, report.gate}, floats_in(sizeof(ops::UpdateGate)))};
  graph.emit(
      ops::GradientNorm(
          {learned, ranks, static_cast<float>(training.passes), training.rule.clip_norm}),
      {flat.gradients, graph.add_range({Region::exchange, report.loss}, 1), graph.error_flag},
      {flat.gate});
  if (learned > 0) emit_descent(graph, table, state, training.rule, flat);
  if (const Index sums = floats_in(state.sums_end - state.learned_end); sums > 0) {
    graph.emit(ops::RunningSumUpdate(sums / ops::kChunk, ranks),
               {graph.add_range({Region::exchange, state.learned_end}, sums),
                keep_table(graph, table, state, training.passes), flat.gate},
               {graph.add_range({Region::weights, state.learned_end}, sums)});
  }
}

}  // namespace learner
