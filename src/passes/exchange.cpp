#include "passes/exchange.hpp"

#include <algorithm>

#include "ops/collectives.hpp"

namespace learner {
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

}  // namespace learner
