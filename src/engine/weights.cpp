#include "engine/weights.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <set>

#include "base/text.hpp"
#include "caffe/format/dialect.hpp"

namespace learner::engine {

using caffe::NetGraph;
using caffe::Weights;

namespace {

// The shape that a layer gives a shared blob is its owner's, apart from PERMISSIVE sharing.
bool fits(const caffe::Blob& blob, const compiler::Parameter& parameter,
          const caffe::LayerParameter& layer, int index) {
  const bool is_permissive =
      index < layer.param_size() && layer.param(index).share_mode() == caffe::ParamSpec::PERMISSIVE;
  return is_permissive ? std::ssize(blob.values) == element_count(parameter.shape)
                       : blob.fits(parameter.shape);
}

void load_layer(Replica& replica, const NetGraph::Layer& layer, const caffe::LayerBlobs& stored,
                const Path& file, std::vector<bool>& loaded) {
  const caffe::LayerParameter& param = layer.spec.param;
  const auto is_stored = [&](int i) {
    return i < std::ssize(stored.blobs) && !stored.blobs[i].values.empty();
  };
  bool has_all = stored.blobs.size() <= layer.parameters.size();
  for (int i = 0; i < std::ssize(layer.parameters); ++i) {
    const bool is_shared = i < param.param_size() && !param.param(i).name().empty();
    has_all = has_all && (is_stored(i) || (stored.omits_shared && is_shared));
  }
  if (!has_all) {
    layer.spec.fail(
        "", "it has {} blobs, but {} has {} for it; rename the layer to train it from scratch",
        layer.parameters.size(), file.string(), stored.blobs.size());
  }
  for (int i = 0; i < std::ssize(stored.blobs); ++i) {
    if (!is_stored(i)) continue;
    const compiler::ParameterId id = layer.parameters[i];
    const compiler::Parameter& parameter = replica.model.table.parameters[id];
    if (!fits(stored.blobs[i], parameter, layer.spec.param, i)) {
      layer.spec.fail(
          "", "its blob {} has shape {}, but {} in {}; rename the layer to train it from scratch",
          i, to_string(parameter.shape), to_string(stored.blobs[i].shape), file.string());
    }
    replica.state.write(backend::State::Part::weights, id, stored.blobs[i].values);
    loaded[id] = true;
  }
}

WeightsOrigins::File load_file(Replica& replica, Weights& weights, std::vector<bool>& loaded) {
  for (const CompiledNet& compiled : replica.model.nets) {
    std::vector<const caffe::LayerSpec*> layers;
    layers.reserve(compiled.net.layers.size());
    for (const NetGraph::Layer& layer : compiled.net.layers) layers.push_back(&layer.spec);
    caffe::unfold_scales(weights.layers, layers);
  }
  WeightsOrigins::File origin{weights.file};
  std::map<std::string, std::size_t> times_seen;
  for (const caffe::LayerBlobs& stored : weights.layers) {
    const std::size_t namesakes = times_seen[stored.name]++;
    bool has_match = false;
    for (const CompiledNet& compiled : replica.model.nets) {
      const auto layers = compiled.net.layers_with_blobs(stored.name);
      if (namesakes >= layers.size()) continue;
      if (!std::ranges::all_of(stored.blobs, caffe::all_finite, &caffe::Blob::values))
        fail("{}: its layer \"{}\" has weights that are not finite", weights.file.string(),
             printable(stored.name));
      load_layer(replica, *layers[namesakes], stored, weights.file, loaded);
      has_match = true;
      break;  // The other nets share it.
    }
    (has_match ? origin.loaded : origin.unused).push_back(printable(stored.name));
  }
  if (origin.loaded.empty() && !loaded.empty()) {
    fail("{} has weights for no layer of {}; layers are matched by name{}", weights.file.string(),
         replica.model.nets.front().net.origin.file().string(),
         origin.unused.empty() ? "" : ", and it has " + join_first(origin.unused, ", "));
  }
  return origin;
}

}  // namespace

WeightsOrigins initialise_weights(Replica& replica, std::vector<Weights> files) {
  std::vector<bool> is_set(replica.model.table.parameters.size());
  WeightsOrigins origins;
  for (Weights& file : files) origins.files.push_back(load_file(replica, file, is_set));
  for (const CompiledNet& compiled : replica.model.nets) {
    for (const NetGraph::Layer& layer : compiled.net.layers) {
      bool has_filled = false;
      for (const compiler::ParameterId id : layer.parameters) {
        if (is_set[id]) continue;
        replica.state.fill(id, replica.seed);
        is_set[id] = has_filled = true;
      }
      if (has_filled) origins.filled.push_back(layer.spec.param.name());
    }
  }
  replica.state.restart_average();
  return origins;
}

void load_weights(Replica& replica, Weights file) {
  std::vector<bool> is_set(replica.model.table.parameters.size());
  load_file(replica, file, is_set);
  replica.state.restart_average();
}

void load_all_weights(Replica& replica, std::vector<Weights> files) {
  const std::vector<std::string> filled = initialise_weights(replica, std::move(files)).filled;
  if (filled.empty()) return;
  replica.model.nets.front().net.origin.fail(
      "", "the weights lack these layers, so any result would be random: {}",
      join_first(filled, ", "));
}

void log_finetuning(const WeightsOrigins& origins) {
  for (const auto& [file, loaded, unused] : origins.files) {
    LOG(INFO) << "Finetuning from " << file.string();
    LOG(INFO) << fmt::format("These layers are loaded from it: {}", fmt::join(loaded, ", "));
    LOG_IF(INFO, !unused.empty()) << fmt::format("These layers in it are not in the net: {}",
                                                 fmt::join(unused, ", "));
  }
  LOG_IF(INFO, !origins.files.empty() && !origins.filled.empty())
      << fmt::format("These layers start from their fillers: {}", fmt::join(origins.filled, ", "));
}

caffe::NetParameter net_with_weights(const Model& model, const backend::StateCopy& state,
                                     bool has_diffs) {
  const NetGraph& net = model.nets.front().net;
  caffe::NetParameter saved;
  saved.set_name(net.name);
  for (const NetGraph::Layer& layer : net.layers) {
    caffe::LayerParameter& param = *saved.add_layer() = layer.spec.param;
    for (const compiler::ParameterId id : layer.parameters) {
      caffe::BlobProto& blob = *param.add_blobs();
      caffe::to_proto(model.table.parameters[id].shape,
                      state.read(backend::State::Part::average, id), blob);
      if (!has_diffs) continue;
      const std::vector<float> diff = state.decrease(id);
      blob.mutable_diff()->Add(diff.begin(), diff.end());
    }
  }
  return saved;
}

}  // namespace learner::engine
