#include "caffe/format/snapshot_files.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "caffe/format/dialect.hpp"
#include "caffe/format/hdf5.hpp"

namespace learner::caffe {
namespace {

constexpr std::uint32_t kPreprocessingVersion =
    2;  // Version 2 adds `to_rgb` and Pillow's resizing.
constexpr const char* kPreprocessingDataset = "learner_preprocessing";
constexpr const char* kVocabularyDataset = "learner_vocabulary";

void take_proto(const std::string& bytes, Weights& weights) {
  wire::WeightsFile stored;
  parse_binary_proto(bytes, weights.file, FileKind::weights, stored);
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

constexpr std::uint32_t kFormatVersion = 2;
constexpr std::size_t kChecksumFieldBytes = 9;
constexpr int kMostForkField = 15;
// Far beyond any run, and far enough below an overflow that adding to it is safe.
constexpr Index kMostSamples = Index{1} << 60;
constexpr const char* kPositionDataset = "learner_position";

std::string history_dataset(std::size_t index) { return fmt::format("history/{}", index); }

void take_hdf5(const std::string& bytes, caffe::SolverState& state) {
  const Hdf5Image image(bytes);
  if (!image.has("iter") || !image.has("learned_net")) return;
  state.set_iter(image.integer("iter"));
  state.set_learned_net(image.text("learned_net"));
  state.set_current_step(image.integer("current_step"));
  for (std::size_t i = 0, count = image.datasets("history").size(); i < count; ++i) {
    const Blob blob = image.floats(history_dataset(i));
    to_proto(blob.shape, blob.values, *state.add_history());
  }
  if (image.has(kPositionDataset)) state.set_position(image.bytes(kPositionDataset));
}

std::string hdf5_bytes(const caffe::SolverState& state, const std::string& position) {
  Hdf5Image image;
  image.add_integer("iter", state.iter());
  image.add_text("learned_net", state.learned_net());
  image.add_integer("current_step", state.current_step());
  image.add_group("history");
  for (int i = 0; i < state.history_size(); ++i) {
    const auto& sizes = state.history(i).shape().dim();
    image.add_floats(history_dataset(i), {sizes.begin(), sizes.end()},
                     as_span(state.history(i).data()));
  }
  image.add_bytes(kPositionDataset, position);
  return image.file();
}

template <class Value>
std::uint64_t chain(std::span<const Value> values, std::uint64_t sum) {
  return checksum({reinterpret_cast<const char*>(values.data()), values.size_bytes()}, sum);
}

std::uint64_t history_checksum(const caffe::SolverState& state) {
  std::uint64_t sum = chain<std::int32_t>(std::array{state.iter(), state.current_step()}, 0);
  for (const caffe::BlobProto& blob : state.history()) {
    sum = chain<Index>(Shape(blob.shape().dim().begin(), blob.shape().dim().end()), sum);
    sum = chain(as_span(blob.data()), sum);
  }
  return sum;
}

wire::RunPosition checked_position(const caffe::SolverState& state, const Path& file) {
  const auto check = [&](bool is_sound, const char* complaint) {
    if (!is_sound) fail("{} is damaged: {}", file.string(), complaint);
  };
  const std::string_view bytes = state.position();
  wire::RunPosition position;
  check(position.ParseFromString(state.position()), "its training position cannot be parsed");
  check(bytes.size() >= kChecksumFieldBytes &&
            position.checksum() == checksum(bytes.substr(0, bytes.size() - kChecksumFieldBytes)),
        "its training position does not match its checksum");
  if (position.format_version() > kFormatVersion) {
    fail<NewerFormatError>(
        "{} has format version {}, and this build reads up to {}; use a newer learner",
        file.string(), position.format_version(), kFormatVersion);
  }
  check(position.history_checksum() == history_checksum(state),
        "its optimizer state does not match its checksum");
  const auto is_count = [](Index samples) { return samples >= 0 && samples <= kMostSamples; };
  check(is_count(position.samples()) && std::ranges::all_of(position.test_samples(), is_count),
        "it holds an invalid sample count");
  return position;
}

}  // namespace

Weights parse_weights(const std::string& bytes, const Path& file) {
  Weights weights{file};
  if (is_hdf5(bytes)) {
    with_context(file.string(), [&] { take_hdf5(bytes, weights); });
  } else {
    take_proto(bytes, weights);
  }
  if (weights.layers.empty()) refuse_other_kind(bytes, file, FileKind::weights);
  if (weights.preprocessing && weights.preprocessing->format_version() > kPreprocessingVersion)
    fail("{} was written by a later release of learner; use that release", file.string());
  for (LayerBlobs& layer : weights.layers) reorder_old_batch_norm(layer.blobs);
  return weights;
}

std::vector<Weights> read_weights(const std::vector<Path>& files, const JobFiles& job) {
  std::vector<Weights> all;
  all.reserve(files.size());
  for (const Path& file : files) all.push_back(parse_weights(job.read(file), file));
  return all;
}

std::optional<wire::Preprocessing> stored_preprocessing(const std::vector<Weights>& files) {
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
  // Two concatenated messages parse as one. Ours comes first, so that a truncated file never lacks
  // only our part.
  std::string bytes = extra.SerializeAsString();
  if (!net.AppendToString(&bytes)) fail("Caffe's binary format holds at most 2 GiB");
  return bytes;
}

StoredState parse_solver_state(const std::string& bytes, const Path& file) {
  caffe::SolverState state;
  if (is_hdf5(bytes)) {
    with_context(file.string(), [&] { take_hdf5(bytes, state); });
  } else {
    parse_binary_proto(bytes, file, FileKind::solver_state, state);
  }
  if (!state.has_iter() || !state.has_learned_net()) {
    refuse_other_kind(bytes, file, FileKind::solver_state);
    fail("{} is not a .solverstate, or is truncated", file.string());
  }
  if (state.iter() < 0 || state.current_step() < 0)
    fail("{} is damaged: it holds a negative count", file.string());
  StoredState stored{state.iter(), state.current_step(), state.learned_net()};
  // The few fields that the forks add have low numbers.
  const auto& unknown = state.GetReflection()->GetUnknownFields(state);
  for (int i = 0; i < unknown.field_count() && !state.has_position(); ++i) {
    if (unknown.field(i).number() > kMostForkField)
      fail("{} is damaged: its training position is missing", file.string());
  }
  if (state.has_position()) stored.position = checked_position(state, file);
  for (const caffe::BlobProto& blob : state.history())
    stored.history.push_back(with_context(file.string(), [&] { return from_proto(blob); }));
  return stored;
}

std::string solver_state_bytes(const caffe::SolverState& state, wire::RunPosition position,
                               SnapshotFormat format) {
  position.set_format_version(kFormatVersion);
  position.set_history_checksum(history_checksum(state));
  position.clear_checksum();
  // Protobuf orders fields by their numbers, but the checksum must come last.
  std::string position_bytes = position.SerializeAsString();
  wire::RunPosition end;
  end.set_checksum(checksum(position_bytes));
  position_bytes += end.SerializeAsString();
  if (format == caffe::SolverParameter::HDF5) return hdf5_bytes(state, position_bytes);
  // The position comes first, so that a truncated file is never mistaken for one of Caffe's.
  caffe::SolverState head;
  head.set_position(position_bytes);
  std::string bytes = head.SerializeAsString();
  if (!state.AppendToString(&bytes)) fail("Caffe's binary format holds at most 2 GiB");
  return bytes;
}

}  // namespace learner::caffe
