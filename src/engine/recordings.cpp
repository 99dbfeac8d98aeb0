#include "engine/recordings.hpp"

#include <glog/logging.h>

#include <cstring>
#include <set>

#include "base/outputs.hpp"
#include "caffe/format/hdf5.hpp"

namespace learner::engine {

using backend::Recordings;
using caffe::NetGraph;
using distributed::World;

namespace {

bool writes_file(const NetGraph::Layer& layer) { return layer.recordings > 0 && !layer.metric; }

Path file_of(const NetGraph::Layer& layer) {
  return layer.spec.param.hdf5_output_param().file_name();
}

std::span<const compiler::Graph::Output> recordings_of(const NetGraph& net,
                                                       const NetGraph::Layer& layer) {
  return std::span(net.graph.outputs).subspan(layer.first_recording, layer.recordings);
}

}  // namespace

void prepare_recordings(const World& world, const NetGraph& net, Index batches) {
  std::set<Path> files;
  for (const NetGraph::Layer& layer : net.layers) {
    std::size_t bytes = 0;
    for (const compiler::Graph::Output& dataset : recordings_of(net, layer))
      bytes += net.graph[dataset.tensor].bytes();
    if (bytes > kMaxFileBytes / std::max<Index>(batches, 1)) {
      layer.spec.fail("", "{} batches exceed its {}limit of 2 GiB; test fewer batches", batches,
                      writes_file(layer) ? "file's " : "");
    }
    if (!world.is_root() || !writes_file(layer)) continue;
    if (!files.insert(std::filesystem::absolute(file_of(layer)).lexically_normal()).second)
      layer.spec.fail("hdf5_output_param.file_name",
                      "an earlier layer writes the same file; give each layer its own file");
    with_context(layer.spec.where("hdf5_output_param.file_name"),
                 [&] { prepare_output(file_of(layer)); });
  }
}

void append(Recordings& all, const Recordings& more) {
  all.resize(more.size());
  for (std::size_t i = 0; i < more.size(); ++i)
    all[i].insert(all[i].end(), more[i].begin(), more[i].end());
}

Recordings gather_recordings(World& world, const std::vector<Recordings>& own_batches) {
  // Rank 0 gets the first batch of each round.
  const std::size_t rounds = world.from_root(own_batches.size());
  Recordings all(world.from_root(own_batches.empty() ? 0 : own_batches.front().size()));
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      std::span<const float> own;
      if (round < own_batches.size()) own = own_batches[round][i];
      for (const std::string& bytes :
           world.gather_text({reinterpret_cast<const char*>(own.data()), own.size_bytes()})) {
        if (!world.is_root()) break;
        const std::size_t before = all[i].size();
        all[i].resize(before + bytes.size() / sizeof(float));
        std::memcpy(all[i].data() + before, bytes.data(), bytes.size());
      }
    }
  }
  return all;
}

void write_recordings(const World& world, const NetGraph& net, const Recordings& all) {
  if (!world.is_root() || all.empty()) return;
  for (const NetGraph::Layer& layer : net.layers) {
    if (!writes_file(layer)) continue;
    auto values = all.begin() + static_cast<Index>(layer.first_recording);
    caffe::Hdf5Image image;
    for (const compiler::Graph::Output& dataset : recordings_of(net, layer)) {
      Shape shape = net.graph[dataset.tensor].shape;
      shape.resize(std::max<std::size_t>(shape.size(), 1));
      shape[0] = std::ssize(*values) / element_count(shape, 1, shape.size());
      image.add_floats(dataset.name, shape, *values++);
    }
    write_output(file_of(layer), image.file());
    LOG(INFO) << "Wrote " << file_of(layer).string();
  }
}

void add_metrics(World& world, const NetGraph& net, const Recordings& all,
                 std::vector<backend::OutputValues>& outputs) {
  for (const NetGraph::Layer& layer : net.layers) {
    if (!layer.metric) continue;
    const caffe::LayerParameter& param = layer.spec.param;
    std::vector<double> figures;
    if (world.is_root()) {
      figures = with_context(layer.spec.where(), [&] {
        return layer.metric->compute(
            std::span(all).subspan(layer.first_recording, layer.recordings));
      });
    }
    figures.resize(param.top_size());
    world.sum(figures);
    for (int i = 0; i < param.top_size(); ++i) outputs.push_back({param.top(i), 0, {figures[i]}});
  }
}

}  // namespace learner::engine
