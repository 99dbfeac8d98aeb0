#include <algorithm>
#include <utility>

#include "compiler/ops/collectives.hpp"
#include "compiler/ops/convolution.hpp"
#include "compiler/ops/recurrent.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

// Small buckets overlap more of backward, and large ones pay less latency.
constexpr std::size_t kWantedBuckets = 8;
constexpr std::size_t kLeastBucketBytes = std::size_t{256} << 10;
constexpr std::size_t kAmpleBucketBytes = std::size_t{25} << 20;

// Nothing is left to overlap the last bucket, so they shrink towards the end.
std::vector<Summand> join_into_buckets(const std::vector<Summand>& summands, bool overlaps) {
  std::size_t left = 0;
  for (const Summand& summand : summands) left += summand.end - summand.begin;
  const std::size_t usual = std::min(left / kWantedBuckets, kAmpleBucketBytes);
  std::vector<Summand> buckets;
  for (const Summand& next : summands) {
    Summand* last = buckets.empty() ? nullptr : &buckets.back();
    const std::size_t enough =
        overlaps ? std::max(std::min(usual, left), kLeastBucketBytes) : kAmpleBucketBytes;
    if (last != nullptr && last->end == next.begin && last->end - last->begin < enough &&
        last->rounds_between_hosts == next.rounds_between_hosts) {
      last->end = next.end;
    } else {
      buckets.push_back(next);
    }
    left -= next.end - next.begin;
  }
  return buckets;
}

// The position after the last node that writes the bucket, and after the exchanges that follow it.
std::size_t when_written(const Graph& graph, const Summand& bucket) {
  const auto lies_within = [&](TensorId id) {
    return id != TensorId::none && graph[id].address.region == Region::exchange &&
           graph[id].address.offset >= bucket.begin && graph[id].address.offset < bucket.end;
  };
  // A bucket that nothing writes must still follow one op, from which its stream can fork.
  const auto runs = [](const Node& node) { return !node.op->traits().is_view; };
  const std::size_t earliest = 1 + (std::ranges::find_if(graph.nodes, runs) - graph.nodes.begin());
  std::size_t position = graph.nodes.size();
  while (position > earliest &&
         std::ranges::none_of(graph.nodes[position - 1].outputs, lies_within)) {
    --position;
  }
  while (position < graph.nodes.size() && graph.nodes[position].stream != StreamId::compute) {
    ++position;
  }
  return position;
}

double share_from_others(int count) { return (count - 1.0) / count; }

bool is_worthwhile(const ops::MatMul::Params& params, const DataParallelConfig& parallel,
                   const Target::Speeds& speeds) {
  const auto gradient = static_cast<double>(params.rows * params.columns);
  const auto own_rows = static_cast<double>(params.depth);
  // An all-reduce moves each value twice, and an all-gather once.
  const double values_saved = 2 * gradient - own_rows * parallel.ranks() *
                                                 static_cast<double>(params.rows + params.columns);
  if (values_saved <= 0 || parallel.options.factors == FactorUse::never) return false;
  if (parallel.options.factors == FactorUse::always) return true;
  const int hosts = parallel.topology.hosts();
  // The cost is computed for fp32 even under --compress, which would otherwise make some layers
  // send more.
  const double seconds_for_value =
      4 * share_from_others(divide_up(parallel.ranks(), hosts)) / speeds.bytes_within_host +
      4 * share_from_others(hosts) / speeds.bytes_between_hosts;
  const double extra_flops = 2 * own_rows * (parallel.ranks() - 1) * gradient;
  return values_saved * seconds_for_value > extra_flops / speeds.flops;
}

bool is_weight_gradient(const Graph& graph, const Node& node) {
  const auto* matmul = node.as<ops::MatMul>();
  return matmul != nullptr && node.label.backward && matmul->params.a_transposed &&
         !matmul->params.b_transposed && matmul->params.matrices == 1 &&
         graph[node.outputs[0]].address.region == Region::exchange;
}

// The rows of all ranks, in the order that one rank would have them in.
TensorId gather_rows(Graph& graph, TensorId own, const DataParallelConfig& parallel) {
  const Index count = graph[own].count();
  const TensorId all = graph.add_exchanged(count * parallel.ranks());
  graph.emit(ops::Accumulate({count}), {own, graph.pass_values},
             {graph.add_part(all, count * parallel.rank, count)});
  graph.emit(ops::Collective(ops::Collective::Kind::all_gather, graph[all].count(),
                             parallel.rounds_between_hosts()),
             {}, {all}, StreamId::communication);
  return all;
}

}  // namespace

void exchange_in_buckets(Graph& graph, const std::vector<Summand>& summands, bool overlaps) {
  for (const Summand& bucket : join_into_buckets(summands, overlaps)) {
    const auto count = static_cast<Index>((bucket.end - bucket.begin) / sizeof(float));
    const auto position = static_cast<Index>(when_written(graph, bucket));
    graph.nodes.insert(graph.nodes.begin() + position,
                       {.op = std::make_shared<ops::Collective>(ops::Collective::Kind::all_reduce,
                                                                count, bucket.rounds_between_hosts),
                        .inputs = {},
                        .outputs = {graph.add_range({Region::exchange, bucket.begin}, count)},
                        .label = {"exchange", true},
                        .stream = StreamId::communication});
  }
}

std::vector<std::size_t> exchange_factors(Graph& graph, const DataParallelConfig& parallel,
                                          const Target& target) {
  std::vector<Node> matmuls;
  std::vector<std::size_t> offsets;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (!is_weight_gradient(graph, node) ||
        !is_worthwhile(node.as<ops::MatMul>()->params, parallel, target.speeds)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    graph.label = node.label;
    for (TensorId& operand : node.inputs) operand = gather_rows(graph, operand, parallel);
    ops::MatMul::Params params = node.as<ops::MatMul>()->params;
    params.depth *= parallel.ranks();
    params.types = {};  // Factors are gathered as floats.
    node.op = std::make_shared<ops::MatMul>(params);
    offsets.push_back(graph[node.outputs[0]].address.offset);
    matmuls.push_back(std::move(node));
  }
  // At the end the factors have long since arrived, and the matmuls overlap the last bucket.
  graph.nodes.insert(graph.nodes.end(), matmuls.begin(), matmuls.end());
  return offsets;
}

}  // namespace learner::compiler
