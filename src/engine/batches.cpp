#include "engine/batches.hpp"

#include <cstring>

#include "base/concurrency.hpp"
#include "base/process.hpp"
#include "caffe/format/net_spec.hpp"

namespace learner {
namespace {

// Paired layers get one order, which is shuffled if any of them asks for that. Other layers on the
// same source get different ones, so that a siamese net gets pairs.
Order make_order(const CompiledNet& compiled, std::size_t index, std::uint64_t seed,
                 Index streams) {
  const DataSpec spec = compiled.net.data_spec(index);
  const auto source =
      compiled.sources.begin() + static_cast<std::ptrdiff_t>(compiled.leaders[index]);
  if (spec.is_in_streams)
    return Order::in_streams(compiled.sources[index]->size(),
                             streams * spec.batch / compiled.net.graph.batch);
  std::vector<Index> groups;
  bool shuffles = false;
  Index most_skipped = 1;
  for (std::size_t other = 0; other < compiled.sources.size(); ++other) {
    if (compiled.leaders[other] != compiled.leaders[index]) continue;
    if (std::vector<Index> own = compiled.sources[other]->groups(); own.size() > groups.size())
      groups = std::move(own);
    shuffles = shuffles || compiled.net.data_spec(other).shuffles;
    most_skipped = std::max(most_skipped, compiled.net.data_spec(other).most_skipped);
  }
  const auto earlier = std::count(compiled.sources.begin(), source, *source);
  const Random random = Random(seed).fork(stable_hash("order")).fork(earlier);
  return Order(groups, shuffles ? std::optional(random.fork(0)) : std::nullopt,
               static_cast<Index>(random.below(1, most_skipped)));
}

Feed make_feed(const CompiledNet& compiled, std::size_t index, std::uint64_t seed, Index streams) {
  const Graph& graph = compiled.net.graph;
  const DataInputs& inputs = compiled.net.data[index];
  const LayerSpec& layer = compiled.net.data_layer(index);
  Feed feed{compiled.sources[index], layer.where(), inputs.batch,
            make_order(compiled, index, seed, streams)};
  if (const auto& images = inputs.images) {
    feed.images = {images->first, images->transform,
                   Random(seed).fork(compiled.net.data_layer(compiled.leaders[index]).random_key()),
                   graph[images->pixels].address.offset, graph[images->windows].address.offset};
  }
  for (const TensorId field : inputs.fields) {
    feed.fields.push_back({graph[field].count() / inputs.batch, graph[field].address.offset});
  }
  return feed;
}

}  // namespace

Batches::Batches(World& world, Device& device, const CompiledNet& net, std::uint64_t seed,
                 const Shard& shard)
    : world_(world), net_(net) {
  std::vector<std::byte*> buffers;
  for (std::size_t i = 0; i < kBuffers; ++i) {
    buffers_.push_back(device.allocate(net.program.input_bytes, MemoryKind::pinned));
    buffers.push_back(buffers_.back().get());
    std::memset(buffers.back(), 0, net.program.input_bytes);  // An Input layer's tops stay zero.
  }
  std::vector<Feed> feeds;
  feeds.reserve(net.sources.size());
  for (std::size_t i = 0; i < net.sources.size(); ++i)
    feeds.push_back(make_feed(net, i, seed, shard.streams));
  loader_.emplace(std::move(feeds), shard, buffers, world.core_share());
}

Batches::~Batches() {
  if (!loader_->stop(world_.stall_timeout())) end_for_stall();
}

Loader::Batch Batches::take() {
  note_progress();
  const Stopwatch watch;
  const std::optional<Loader::Batch> batch = loader_->take(world_.stall_timeout());
  if (!batch) end_for_stall();
  seconds_waited_ += watch.seconds();
  return *batch;
}

// An exception would wait for the thread that is stuck.
void Batches::end_for_stall() const {
  world_.end_job(
      fmt::format("{} has waited {:g} seconds for a batch of {} (--stall_timeout)",
                  world_.describe(world_.rank()), world_.stall_timeout(), net_.net.origin.where()),
      1);
}

std::string Batches::describe_record(std::size_t data_layer, Index first_sample, Index row) const {
  return net_.sources[data_layer]->describe(loader_->record_at(data_layer, first_sample, row));
}

}  // namespace learner
