#include "engine/batches.hpp"

#include <glog/logging.h>

#include <cstring>
#include <tuple>

#include "base/concurrency.hpp"
#include "base/process.hpp"
#include "caffe/format/net_spec.hpp"

namespace learner::engine {

using data::Loader;

namespace {

std::vector<std::vector<Index>> records_by_class(const CompiledNet& compiled, std::size_t index) {
  const data::Source& source = *compiled.sources[index];
  std::map<int, std::vector<Index>> by_label;
  for (Index record = 0; record < source.size(); ++record) {
    note_progress();
    if (const std::optional<int> label = source.label(record)) by_label[*label].push_back(record);
  }
  if (by_label.empty()) {
    compiled.net.data_layer(index).fail(compiled.net.data_spec(index).field("balance_classes"),
                                        "balance_classes needs records with a label");
  }
  std::vector<std::vector<Index>> classes;
  classes.reserve(by_label.size());
  for (auto& [label, records] : by_label) classes.push_back(std::move(records));
  return classes;
}

// Paired layers get one order, which is shuffled if any of them asks for that. Other layers on the
// same source get different ones, so that a siamese net gets pairs.
data::Order make_order(const CompiledNet& compiled, std::size_t index, std::uint64_t seed,
                       Index streams) {
  const caffe::DataSpec spec = compiled.net.data_spec(index);
  const auto source =
      compiled.sources.begin() + static_cast<std::ptrdiff_t>(compiled.leaders[index]);
  if (compiled.net.data_layer(index).reads_streams())
    return data::Order::in_streams(compiled.sources[index]->size(),
                                   streams * spec.batch / compiled.net.graph.batch);
  const auto earlier = std::count(compiled.sources.begin(), source, *source);
  const Random random = Random(seed).fork(stable_hash("order")).fork(earlier);
  std::vector<Index> groups;
  bool shuffles = false;
  Index most_skipped = 1;
  for (std::size_t other = 0; other < compiled.sources.size(); ++other) {
    if (compiled.leaders[other] != compiled.leaders[index]) continue;
    if (compiled.net.data_spec(other).balances)
      return data::Order::balanced(records_by_class(compiled, other), random.fork(0));
    if (std::vector<Index> own = compiled.sources[other]->groups(); own.size() > groups.size())
      groups = std::move(own);
    shuffles = shuffles || compiled.net.data_spec(other).shuffles;
    most_skipped = std::max(most_skipped, compiled.net.data_spec(other).most_skipped);
  }
  // A test would then read parts of two epochs, and so some records twice.
  if (shuffles && compiled.net.data_layer(index).param.phase() == caffe::TEST) most_skipped = 1;
  return data::Order(groups, shuffles ? std::optional(random.fork(0)) : std::nullopt,
                     static_cast<Index>(random.below(1, most_skipped)));
}

data::Feed make_feed(const CompiledNet& compiled, std::size_t index, std::uint64_t seed,
                     Index streams) {
  const compiler::Graph& graph = compiled.net.graph;
  const caffe::DataInputs& inputs = compiled.net.data[index];
  const caffe::LayerSpec& layer = compiled.net.data_layer(index);
  data::Feed feed{compiled.sources[index], layer.where(), inputs.batch,
                  make_order(compiled, index, seed, streams)};
  if (const auto& images = inputs.images) {
    feed.images = {images->first, images->transform,
                   Random(seed).fork(compiled.net.data_layer(compiled.leaders[index]).random_key()),
                   graph[images->pixels].address.offset, graph[images->windows].address.offset};
  }
  for (const compiler::TensorId field : inputs.fields) {
    feed.fields.push_back({graph[field].count() / inputs.batch, graph[field].address.offset});
  }
  return feed;
}

}  // namespace

Batches::Batches(distributed::World& world, backend::Device& device, const CompiledNet& net,
                 std::uint64_t seed, const data::Shard& shard)
    : world_(world), net_(net) {
  std::vector<std::byte*> buffers;
  for (std::size_t i = 0; i < kBuffers; ++i) {
    buffers_.push_back(device.allocate(net.program.input_bytes, backend::MemoryKind::pinned));
    buffers.push_back(buffers_.back().get());
    std::memset(buffers.back(), 0, net.program.input_bytes);  // An Input layer's tops stay zero.
  }
  std::vector<data::Feed> feeds;
  feeds.reserve(net.sources.size());
  for (std::size_t i = 0; i < net.sources.size(); ++i)
    feeds.push_back(make_feed(net, i, seed, shard.streams));
  loader_ = std::make_unique<Loader>(std::move(feeds), shard, buffers, world.core_share());
}

Batches::~Batches() {
  if (!loader_ || loader_->stop(world_.stall_timeout())) return;
  try {
    end_for_stall();
  } catch (const Error& error) {
    LOG(ERROR) << error.what();
  }
}

Loader::Batch Batches::take() {
  if (!loader_) fail("the loader of {} has stalled", net_.net.origin.where());
  note_progress();
  const Stopwatch watch;
  const std::optional<Loader::Batch> batch = loader_->take(world_.stall_timeout());
  if (!batch) end_for_stall();
  seconds_waited_ += watch.seconds();
  return *batch;
}

void Batches::end_for_stall() {
  // No destructor may wait for the thread that is stuck, or free what it writes to.
  loader_->stop(0);
  std::ignore = loader_.release();
  for (backend::Memory& buffer : buffers_) std::ignore = buffer.release();
  world_.end_job(
      fmt::format("{} has waited {:g} seconds for a batch of {} (--stall_timeout)",
                  world_.describe(world_.rank()), world_.stall_timeout(), net_.net.origin.where()),
      1);
}

std::map<std::size_t, caffe::Size> Batches::other_sizes(const Loader::Batch& batch) const {
  loader_->check_sizes(batch);
  std::map<std::size_t, caffe::Size> sizes;
  for (std::size_t i = 0; i < net_.net.data.size() && batch.damage.empty(); ++i) {
    if (const std::optional<data::Image>& image = batch.buffer->other_sizes[i].front())
      sizes[net_.net.data[i].layer] = image->size;
  }
  return sizes;
}

void copy_records(const caffe::NetGraph& from, const std::byte* from_buffer,
                  const caffe::NetGraph& to, std::byte* to_buffer) {
  const auto copy_tensor = [&](compiler::TensorId given, compiler::TensorId wanted) {
    std::memcpy(to_buffer + to.graph[wanted].address.offset,
                from_buffer + from.graph[given].address.offset, to.graph[wanted].bytes());
  };
  for (const caffe::DataInputs& wanted : to.data) {
    const caffe::DataInputs& given = from.data[from.data_index(wanted.layer)];
    for (std::size_t i = 0; i < wanted.fields.size(); ++i)
      copy_tensor(given.fields[i], wanted.fields[i]);
    if (!wanted.images) continue;
    copy_tensor(given.images->windows, wanted.images->windows);
    if (wanted.images->first.size == given.images->first.size)
      copy_tensor(given.images->pixels, wanted.images->pixels);
  }
}

void Batches::copy(const Loader::Batch& batch, const caffe::NetGraph& other,
                   std::byte* buffer) const {
  copy_records(net_.net, batch.buffer->bytes, other, buffer);
  for (const caffe::DataInputs& to : other.data) {
    const std::size_t index = net_.net.data_index(to.layer);
    if (!to.images || to.images->first.size == net_.net.data[index].images->first.size) continue;
    std::byte* next = buffer + other.graph[to.images->pixels].address.offset;
    for (const std::optional<data::Image>& image : batch.buffer->other_sizes[index])
      next = std::copy_n(reinterpret_cast<const std::byte*>(image->data),
                         image->size.height * image->row_bytes, next);
  }
}

Index Batches::record_at(std::size_t layer, Index first_sample, Index row) const {
  return loader_->record_at(net_.net.data_index(layer), first_sample, row);
}

std::string Batches::describe_record(std::size_t layer, Index first_sample, Index row) const {
  return net_.sources[net_.net.data_index(layer)]->describe(record_at(layer, first_sample, row));
}

}  // namespace learner::engine
