#include "passes/exchange_factors.hpp"

#include <utility>

#include "ops/collectives.hpp"
#include "ops/deposit.hpp"
#include "ops/matmul.hpp"

namespace learner {
namespace {

double share_from_others(int count) { return (count - 1.0) / count; }

bool is_worthwhile(const ops::MatMul::Form& form, const Spread& spread,
                   const Target::Speeds& speeds) {
  const auto gradient = static_cast<double>(form.rows * form.columns);
  const auto own_rows = static_cast<double>(form.depth);
  // An all-reduce moves each value twice, and an all-gather once.
  const double values_saved =
      2 * gradient - own_rows * spread.ranks() * static_cast<double>(form.rows + form.columns);
  if (values_saved <= 0 || spread.options.factors == FactorUse::never) return false;
  if (spread.options.factors == FactorUse::always) return true;
  const int hosts = spread.topology.hosts();
  // Priced in fp32 also under --compress, which would otherwise make some layers send more.
  const double seconds_for_value =
      4 * share_from_others(divide_up(spread.ranks(), hosts)) / speeds.bytes_within_host +
      4 * share_from_others(hosts) / speeds.bytes_between_hosts;
  const double extra_flops = 2 * own_rows * (spread.ranks() - 1) * gradient;
  return values_saved * seconds_for_value > extra_flops / speeds.flops;
}

bool is_weight_gradient(const Graph& graph, const Node& node) {
  const auto* product = node.as<ops::MatMul>();
  return product != nullptr && node.label.backward && product->form.a_transposed &&
         !product->form.b_transposed && graph[node.outputs[0]].address.region == Region::exchange;
}

// The rows of all ranks, in the order that one rank would have them in.
TensorId gather_rows(Graph& graph, TensorId own, const Spread& spread) {
  const Index count = graph[own].count();
  const TensorId all = graph.add_exchanged(count * spread.ranks());
  graph.emit(ops::Deposit({count}), {own, graph.pass_values},
             {graph.add_part(all, count * spread.rank, count)});
  graph.emit(ops::Collective(ops::Collective::Kind::all_gather, graph[all].count(),
                             spread.rounds_between_hosts()),
             {}, {all}, StreamId::communication);
  return all;
}

}  // namespace

std::vector<std::size_t> exchange_factors(Graph& graph, const Spread& spread,
                                          const Target& target) {
  std::vector<Node> products;
  std::vector<std::size_t> offsets;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (!is_weight_gradient(graph, node) ||
        !is_worthwhile(node.as<ops::MatMul>()->form, spread, target.speeds)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    graph.label = node.label;
    for (TensorId& factor : node.inputs) factor = gather_rows(graph, factor, spread);
    ops::MatMul::Form form = node.as<ops::MatMul>()->form;
    form.depth *= spread.ranks();
    form.types = {};  // Factors are gathered as floats.
    node.op = std::make_shared<ops::MatMul>(form);
    offsets.push_back(graph[node.outputs[0]].address.offset);
    products.push_back(std::move(node));
  }
  // There the factors have long arrived, and the products overlap the last bucket.
  graph.nodes.insert(graph.nodes.end(), products.begin(), products.end());
  return offsets;
}

}  // namespace learner
