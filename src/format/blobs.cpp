#include "format/blobs.hpp"

#include <numeric>

#include "base/error.hpp"
#include "format/dialect.hpp"
#include "weights.pb.h"

namespace learner {

bool Blob::fits(const Shape& wanted) const {
  Shape padded = wanted;
  if (has_legacy_shape && padded.size() < 4) padded.insert(padded.begin(), 4 - padded.size(), 1);
  return shape == padded;
}

Blob from_proto(const caffe::BlobProto& proto) {
  Blob blob;
  blob.has_legacy_shape =
      proto.has_num() || proto.has_channels() || proto.has_height() || proto.has_width();
  if (blob.has_legacy_shape) {
    blob.shape = {proto.num(), proto.channels(), proto.height(), proto.width()};
  } else {
    blob.shape.assign(proto.shape().dim().begin(), proto.shape().dim().end());
  }
  check_shape(blob.shape);
  if (proto.has_raw_data()) {
    blob.values = raw_values(proto);
  } else if (proto.double_data().empty()) {
    blob.values.assign(proto.data().begin(), proto.data().end());
  } else {
    blob.values.assign(proto.double_data().begin(), proto.double_data().end());
  }
  if (std::ssize(blob.values) != element_count(blob.shape)) {
    fail("a blob of shape {} holds {} values", to_string(blob.shape), blob.values.size());
  }
  return blob;
}

void to_proto(const Shape& shape, std::span<const float> values, caffe::BlobProto& proto) {
  for (const Index size : shape) proto.mutable_shape()->add_dim(size);
  proto.mutable_data()->Add(values.data(), values.data() + values.size());
}

void read_binary_proto(const Path& file, std::string_view what, google::protobuf::Message& message,
                       const JobFiles& files) {
  const std::string bytes = files.read(file);
  if (bytes.empty()) fail("{} is empty, where {} was expected", file.string(), what);
  if (bytes.starts_with("version https://git-lfs.")) {
    fail("{} is a Git LFS pointer, where {} was expected; fetch the file with `git lfs pull`",
         file.string(), what);
  }
  if (!message.ParseFromString(bytes)) {
    fail("{} is not {}, or is cut short or damaged", file.string(), what);
  }
}

void write_binary_proto(const Path& file, const google::protobuf::Message& message) {
  if (message.ByteSizeLong() > kMaxFileBytes) {
    fail("cannot write {}: Caffe's binary format holds at most 2 GiB", file.string());
  }
  write_file_durably(file, message.SerializeAsString());
}

std::vector<LayerBlobs> read_weights(const Path& file, const JobFiles& files) {
  if (file.extension() == ".solverstate")
    fail("{} is a .solverstate, which goes to --snapshot; weights are a .caffemodel",
         file.string());
  wire::WeightsFile weights;
  read_binary_proto(file, "a .caffemodel", weights, files);
  std::vector<LayerBlobs> layers;
  const auto take = [&](const auto& stored) {
    if (stored.blobs().empty()) return;
    LayerBlobs& layer = layers.emplace_back(LayerBlobs{stored.name(), {}});
    with_context(fmt::format("{}: layer \"{}\"", file.string(), layer.name), [&] {
      for (const caffe::BlobProto& blob : stored.blobs()) layer.blobs.push_back(from_proto(blob));
    });
    reorder_old_batch_norm(layer.blobs);
  };
  for (const auto& layer : weights.v1_layer()) take(layer);
  for (const auto& layer : weights.layer()) take(layer);
  return layers;
}

Blob read_blob(const Path& file, std::string_view what, const JobFiles& files) {
  caffe::BlobProto proto;
  read_binary_proto(file, what, proto, files);
  return with_context(file.string(), [&] { return from_proto(proto); });
}

Blob read_mean(const Path& file, const JobFiles& files) {
  Blob mean = read_blob(file, "a mean .binaryproto", files);
  if (mean.shape.size() == 4 && mean.shape[0] == 1) mean.shape.erase(mean.shape.begin());
  if (mean.shape.size() != 3) {
    fail("{} has shape {}, but a mean is one image", file.string(), to_string(mean.shape));
  }
  mean.has_legacy_shape = false;
  return mean;
}

std::vector<float> channel_means(const Blob& mean) {
  const Index pixels = mean.shape[1] * mean.shape[2];
  std::vector<float> means;
  for (auto first = mean.values.begin(); first != mean.values.end(); first += pixels) {
    means.push_back(static_cast<float>(std::accumulate(first, first + pixels, 0.0) /
                                       static_cast<double>(pixels)));
  }
  return means;
}

void write_mean(const Path& file, const Blob& mean) {
  // Scripts that read mean files expect the four legacy dimensions.
  caffe::BlobProto proto;
  proto.set_num(1);
  proto.set_channels(static_cast<int>(mean.shape[0]));
  proto.set_height(static_cast<int>(mean.shape[1]));
  proto.set_width(static_cast<int>(mean.shape[2]));
  proto.mutable_data()->Add(mean.values.begin(), mean.values.end());
  write_binary_proto(file, proto);
}

}  // namespace learner
