#include "passes/exchange.hpp"

#include <algorithm>

#include "ops/all_reduce.hpp"

namespace learner {
namespace {

// Small buckets overlap more of backward, and large ones pay less latency.
constexpr std::size_t kWantedBuckets = 8;
constexpr std::size_t kLeastBucketBytes = std::size_t{256} << 10;
constexpr std::size_t kAmpleBucketBytes = std::size_t{25} << 20;

// The position just after the last node that writes below `end`.
std::size_t after_writers(const Graph& graph, std::size_t end) {
  const auto lies_below = [&](TensorId id) {
    return id != TensorId::none && graph[id].address.region == Region::exchange &&
           graph[id].address.offset < end;
  };
  std::size_t position = graph.nodes.size();
  while (position > 1 && std::ranges::none_of(graph.nodes[position - 1].outputs, lies_below)) {
    --position;
  }
  return position;
}

}  // namespace

void exchange_in_buckets(Graph& graph, const std::vector<std::size_t>& cuts) {
  const std::size_t enough =
      std::clamp(cuts.back() / kWantedBuckets, kLeastBucketBytes, kAmpleBucketBytes);
  std::size_t begin = 0;
  for (const std::size_t end : cuts) {
    if (end - begin < enough && end != cuts.back()) continue;
    const auto count = static_cast<Index>((end - begin) / sizeof(float));
    const auto position = static_cast<Index>(after_writers(graph, end));
    graph.nodes.insert(graph.nodes.begin() + position,
                       {.op = std::make_shared<ops::AllReduce>(count),
                        .inputs = {},
                        .outputs = {graph.add_range({Region::exchange, begin}, count)},
                        .label = {"exchange", true}});
    begin = end;
  }
}

}  // namespace learner
