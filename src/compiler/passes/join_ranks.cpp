#include <cmath>
#include <map>
#include <set>

#include "base/error.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/collectives.hpp"
#include "compiler/ops/elementwise.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/repeat.hpp"
#include "compiler/ops/statistics.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

using Kind = ops::Collective::Kind;

// The neighbouring ranks whose batches make one group.
struct Team {
  Team(const Node& statistics, const DataParallelConfig& parallel) {
    const double batches = statistics.as<ops::BatchStatistics>()->batches;
    size =
        batches == 0 || batches >= parallel.ranks() ? parallel.ranks() : static_cast<int>(batches);
    if (size < parallel.ranks() && (size != batches || parallel.ranks() % size != 0)) {
      fail(
          "layer \"{}\": with --sync_bn its stats_batch_size must divide a rank's batch size, or "
          "be a multiple of it that divides the global batch",
          statistics.label.layer);
    }
    number = parallel.rank / size;
    teams = parallel.ranks() / size;
  }

  int size, number, teams;
};

void emit_scaled(Graph& graph, TensorId x, double factor, TensorId y) {
  graph.emit(ops::Elementwise<ops::Linear>({static_cast<float>(factor), 0}, graph[y].count()), {x},
             {y});
}

// The update takes the mean over the ranks. So each team's values get the decay that the groups
// after them would cause, and each pass the decay of the other teams' groups.
void weigh_running_sums(Graph& graph, const DataParallelConfig& parallel) {
  std::map<TensorId, const Node*> writers;
  for (const Node& node : graph.nodes) {
    for (const TensorId output : node.outputs) writers[output] = &node;
  }
  std::vector<Team> teams;  // One for each sum. The weight uses the team of the variance before it.
  std::map<ParameterId, int> groups;
  for (const Graph::RunningSum& sum : graph.running_sums) {
    auto writer = writers.find(sum.value);
    while (writer != writers.end() && writer->second->as<ops::BatchStatistics>() == nullptr)
      writer = writers.find(writer->second->inputs.front());
    teams.push_back(writer == writers.end() ? teams.back() : Team(*writer->second, parallel));
    ++groups[sum.parameter];
  }
  graph.label = {"statistics"};
  std::set<ParameterId> begun;
  for (std::size_t i = 0; i < teams.size(); ++i) {
    const Team& team = teams[i];
    if (team.teams == 1) continue;
    Graph::RunningSum& sum = graph.running_sums[i];
    const double kept_by_team = std::pow(sum.keep, groups[sum.parameter]);
    sum.value = ops::linear(
        graph, sum.value,
        static_cast<float>(team.teams * std::pow(kept_by_team, team.teams - 1 - team.number)));
    if (begun.insert(sum.parameter).second)
      sum.keep *= static_cast<float>(std::pow(kept_by_team, team.teams - 1));
  }
}

// Each rank's mean and variance are gathered, because sums of squares would cancel.
void share_moments(Graph& graph, const Node& node, const Team& team,
                   const DataParallelConfig& parallel, StreamId stream) {
  const ops::BatchStatistics& own = *node.as<ops::BatchStatistics>();
  const Index channels = own.channels;
  const TensorId all = graph.add_exchanged(2 * channels * parallel.ranks());
  graph.emit(
      own, node.inputs,
      {graph.add_like(node.outputs[0]), graph.add_part(all, 2 * parallel.rank * channels, channels),
       graph.add_part(all, (2 * parallel.rank + 1) * channels, channels)});
  graph.emit(ops::Collective(Kind::all_gather, graph[all].count(), false), {}, {all}, stream);
  const Index each = 2 * channels * team.size;
  graph.emit(ops::JoinStatistics({team.size, own.rows, channels, own.epsilon}),
             {graph.add_part(all, team.number * each, each)}, node.outputs);
}

void share_gradient_means(Graph& graph, Node node, const Team& team,
                          const DataParallelConfig& parallel, StreamId stream) {
  const TensorId means = node.outputs[ops::AffineSums::kMeans];
  const Index count = graph[means].count();
  // An all-reduce sends less, but cannot keep teams apart.
  const Index parts = team.teams == 1 ? 1 : parallel.ranks();
  const Index own_parts = parts / team.teams;
  const TensorId all = graph.add_exchanged(count * parts);
  node.outputs[ops::AffineSums::kMeans] = graph.add_part(all, parallel.rank % parts * count, count);
  graph.nodes.push_back(std::move(node));
  graph.emit(
      ops::Collective(parts == 1 ? Kind::all_reduce : Kind::all_gather, count * parts, false), {},
      {all}, stream);
  graph.emit(
      ops::SumRepeats({1, own_parts, count, 1 / static_cast<float>(team.size)}),
      {graph.add_part(all, count * team.number * own_parts, count * own_parts), TensorId::none},
      {means});
}

void sum_over_ranks(Graph& graph, const Node& node, const DataParallelConfig& parallel,
                    StreamId stream) {
  const bool is_mean = node.as<ops::OverRanks>()->kind == ops::OverRanks::Kind::mean;
  const TensorId sums = graph.add_exchanged(graph[node.outputs[0]].count());
  emit_scaled(graph, node.inputs[0], 1, sums);
  graph.emit(ops::Collective(Kind::all_reduce, graph[sums].count(), false), {}, {sums}, stream);
  emit_scaled(graph, sums, is_mean ? 1.0 / parallel.ranks() : 1, node.outputs[0]);
}

}  // namespace

void scale_for_ranks(Graph& graph, const DataParallelConfig& parallel) {
  using Marker = ops::OverRanks::Kind;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto* marker = node.as<ops::OverRanks>();
    if (marker == nullptr ||
        ((marker->kind == Marker::sum || marker->kind == Marker::mean) && parallel.ranks() > 1)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    graph.label = node.label;
    const bool is_apart = marker->kind == Marker::times_parts && !parallel.options.divides_batch;
    if (parallel.ranks() > 1 && !is_apart) {
      emit_scaled(graph, node.inputs[0], parallel.ranks(), node.outputs[0]);
    } else {
      ops::branch(graph, node.inputs[0]);
      graph.nodes.back().outputs = node.outputs;
    }
  }
  if (parallel.ranks() > 1 && parallel.options.shares_statistics)
    weigh_running_sums(graph, parallel);
}

void join_ranks(Graph& graph, const DataParallelConfig& parallel, const Target& target) {
  std::map<TensorId, Team> teams;  // By their moments, where they have several ranks.
  for (Node& node : std::exchange(graph.nodes, {})) {
    graph.label = node.label;
    const bool has_means = node.as<ops::AffineSums>() != nullptr &&
                           node.outputs[ops::AffineSums::kMeans] != TensorId::none;
    const auto team = has_means ? teams.find(node.inputs[ops::AffineSums::kMoments]) : teams.end();
    if (node.as<ops::OverRanks>() != nullptr) {
      sum_over_ranks(graph, node, parallel, target.urgent_stream);
    } else if (node.as<ops::BatchStatistics>() != nullptr && parallel.options.shares_statistics &&
               Team(node, parallel).size > 1) {
      share_moments(graph, node, teams.emplace(node.outputs[0], Team(node, parallel)).first->second,
                    parallel, target.urgent_stream);
    } else if (team != teams.end()) {
      share_gradient_means(graph, std::move(node), team->second, parallel, target.urgent_stream);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace learner::compiler
