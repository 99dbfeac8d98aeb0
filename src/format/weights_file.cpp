#include "format/weights_file.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "format/dialect.hpp"
#include "format/hdf5_image.hpp"

namespace learner {
namespace {

constexpr std::uint32_t kPreprocessingVersion = 1;
constexpr const char* kPreprocessingDataset = "learner_preprocessing";
constexpr const char* kVocabularyDataset = "learner_vocabulary";

void take_proto(const std::string& bytes, Weights& weights) {
  wire::WeightsFile stored;
  parse_binary_proto(bytes, weights.file, Role::weights, stored);
  const auto take = [&](const auto& from) {
    if (from.blobs().empty()) return;
    LayerBlobs& layer = weights.layers.emplace_back(LayerBlobs{from.name(), {}});
    with_context(fmt::format("{}: layer \"{}\"", weights.file.string(), layer.name), [&] {
      for (const caffe::BlobProto& blob : from.blobs()) layer.blobs.push_back(from_proto(blob));
    });
  };
  for (const auto& layer : stored.v1_layer()) take(layer);
  for (const auto& layer : stored.layer()) take(layer);
  if (stored.has_preprocessing()) weights.preprocessing = stored.preprocessing();
  if (stored.has_score()) weights.score = stored.score();
  weights.vocabularies.assign(stored.vocabulary().begin(), stored.vocabulary().end());
}

// Blob i of a layer is the dataset data/LAYER/i.
void take_hdf5(const std::string& bytes, Weights& weights) {
  constexpr Index kMostBlobs = 1024;
  const Hdf5Image image(bytes);
  if (!image.has("data")) return;
  for (const std::string& path : image.datasets("data")) {
    const std::size_t slash = path.rfind('/');
    const Index index = parse_integer(path.substr(slash + 1)).value_or(-1);
    if (slash == std::string::npos || index < 0 || index >= kMostBlobs) continue;
    const std::string name = path.substr(0, slash);
    auto layer = std::ranges::find(weights.layers, name, &LayerBlobs::name);
    if (layer == weights.layers.end()) layer = weights.layers.insert(layer, {name, {}, true});
    layer->blobs.resize(std::max(std::ssize(layer->blobs), index + 1));
    layer->blobs[index] = image.floats("data/" + path);
  }
  if (image.has(kPreprocessingDataset) &&
      !weights.preprocessing.emplace().ParseFromString(image.bytes(kPreprocessingDataset)))
    fail("its {} is damaged", kPreprocessingDataset);
  wire::WeightsFile words;
  if (image.has(kVocabularyDataset) && !words.ParseFromString(image.bytes(kVocabularyDataset)))
    fail("its {} is damaged", kVocabularyDataset);
  weights.vocabularies.assign(words.vocabulary().begin(), words.vocabulary().end());
  weights.is_in_order = false;
}

std::string hdf5_bytes(const caffe::NetParameter& net, const wire::WeightsFile& extra) {
  Hdf5Image image;
  image.add_group("data");
  for (const caffe::LayerParameter& layer : net.layer()) {
    for (int i = 0; i < layer.blobs_size(); ++i) {
      const caffe::BlobProto& blob = layer.blobs(i);
      const Shape shape(blob.shape().dim().begin(), blob.shape().dim().end());
      const std::string path = fmt::format("/{}/{}", layer.name(), i);
      image.add_floats("data" + path, shape, as_span(blob.data()));
      if (!blob.diff().empty()) image.add_floats("diff" + path, shape, as_span(blob.diff()));
    }
  }
  if (extra.has_preprocessing())
    image.add_bytes(kPreprocessingDataset, extra.preprocessing().SerializeAsString());
  wire::WeightsFile words;
  *words.mutable_vocabulary() = extra.vocabulary();
  if (!words.vocabulary().empty()) image.add_bytes(kVocabularyDataset, words.SerializeAsString());
  return image.file();
}

}  // namespace

Weights parse_weights(const std::string& bytes, const Path& file) {
  Weights weights{file};
  if (is_hdf5(bytes)) {
    with_context(file.string(), [&] { take_hdf5(bytes, weights); });
  } else {
    take_proto(bytes, weights);
  }
  if (weights.layers.empty()) refuse_other_role(bytes, file, Role::weights);
  if (weights.preprocessing && weights.preprocessing->format_version() > kPreprocessingVersion)
    fail("a later release of learner wrote {}; use that", file.string());
  for (LayerBlobs& layer : weights.layers) reorder_old_batch_norm(layer.blobs);
  return weights;
}

std::vector<Weights> read_weights(const std::vector<Path>& files, const JobFiles& job) {
  std::vector<Weights> all;
  all.reserve(files.size());
  for (const Path& file : files) all.push_back(parse_weights(job.read(file), file));
  return all;
}

std::optional<wire::Preprocessing> carried_preprocessing(const std::vector<Weights>& files) {
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    if (file->preprocessing) return file->preprocessing;
  }
  return std::nullopt;
}

std::string weights_bytes(const caffe::NetParameter& net, wire::WeightsFile extra,
                          SnapshotFormat format) {
  if (extra.has_preprocessing())
    extra.mutable_preprocessing()->set_format_version(kPreprocessingVersion);
  if (format == caffe::SolverParameter::HDF5) return hdf5_bytes(net, extra);
  // Two messages in a row read as one. With ours first, a file that is cut short never lacks only
  // it.
  std::string bytes = extra.SerializeAsString();
  if (!net.AppendToString(&bytes)) fail("Caffe's binary format holds at most 2 GiB");
  return bytes;
}

}  // namespace learner
