#include "train/recordings.hpp"

#include <glog/logging.h>

#include <cstring>

#include "format/hdf5_image.hpp"

namespace learner {
namespace {

constexpr std::size_t kDatasetsEach = 2;

struct Recorder {
  Path file() const { return local_output_path(layer.param.hdf5_output_param().file_name()); }

  const LayerSpec& layer;
  std::span<const Graph::Output> datasets;
};

// Their outputs come first in the graph, in the order of the layers.
std::vector<Recorder> recorders(const Net& net) {
  std::vector<Recorder> found;
  for (const Net::Layer& layer : net.layers) {
    if (layer.spec.param.type() != "HDF5Output") continue;
    found.push_back(
        {layer.spec,
         std::span(net.graph.outputs).subspan(found.size() * kDatasetsEach, kDatasetsEach)});
  }
  return found;
}

}  // namespace

void prepare_recordings(const World& world, const Net& net, Index batches) {
  for (const Recorder& recorder : recorders(net)) {
    std::size_t bytes = 0;
    for (const Graph::Output& dataset : recorder.datasets)
      bytes += net.graph[dataset.tensor].bytes();
    if (bytes > kMaxFileBytes / batches)
      recorder.layer.fail("", "{} batches exceed its file's limit of 2 GiB; test fewer", batches);
    if (!world.is_root()) continue;
    with_context(recorder.layer.where("hdf5_output_param.file_name"),
                 [&] { prepare_output(recorder.file(), true, {}); });
  }
}

void append(Recordings& all, const Recordings& more) {
  all.resize(more.size());
  for (std::size_t i = 0; i < more.size(); ++i)
    all[i].insert(all[i].end(), more[i].begin(), more[i].end());
}

Recordings gather_recordings(World& world, const std::vector<Recordings>& own_batches) {
  // Rank 0 is dealt the first batch of each round.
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

void write_recordings(const World& world, const Net& net, const Recordings& all) {
  if (!world.is_root() || all.empty()) return;
  auto values = all.begin();
  for (const Recorder& recorder : recorders(net)) {
    Hdf5Image image;
    for (const Graph::Output& dataset : recorder.datasets) {
      Shape shape = net.graph[dataset.tensor].shape;
      shape.resize(std::max<std::size_t>(shape.size(), 1));
      shape[0] = std::ssize(*values) / element_count(shape, 1, shape.size());
      image.add_floats(dataset.name, shape, *values++);
    }
    write_file_durably(recorder.file(), image.file());
    LOG(INFO) << "Wrote " << recorder.file().string();
  }
}

}  // namespace learner
