#include "caffe/format/blobs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "base/outputs.hpp"
#include "caffe/format/dialect.hpp"

namespace learner::caffe {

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

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

void parse_binary_proto(const std::string& bytes, const Path& file, FileKind kind,
                        google::protobuf::Message& message) {
  if (bytes.empty()) fail("{} is empty, where {} was expected", file.string(), name_of(kind));
  if (message.ParseFromString(bytes)) return;
  refuse_other_kind(bytes, file, kind);
  fail("{} is not {}, or is truncated or damaged", file.string(), name_of(kind));
}

Blob read_blob(const Path& file, const JobFiles& files) {
  const std::string bytes = files.read(file);
  caffe::BlobProto proto;
  parse_binary_proto(bytes, file, FileKind::blob, proto);
  try {
    return with_context(file.string(), [&] { return from_proto(proto); });
  } catch (const Error&) {
    refuse_other_kind(bytes, file, FileKind::blob);
    throw;
  }
}

Blob as_mean(Blob blob) {
  if (blob.shape.size() == 4 && blob.shape[0] == 1) blob.shape.erase(blob.shape.begin());
  if (blob.shape.size() != 3)
    fail("it has shape {}, but a mean must be a single image", to_string(blob.shape));
  if (!all_finite(blob.values)) fail("it has a value that is not finite");
  blob.has_legacy_shape = false;
  return blob;
}

Blob read_mean(const Path& file, const JobFiles& files) {
  Blob blob = read_blob(file, files);
  return with_context(file.string(), [&] { return as_mean(std::move(blob)); });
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
  if (proto.ByteSizeLong() > kMaxFileBytes)
    fail("cannot write {}: Caffe's binary format holds at most 2 GiB", file.string());
  write_output(file, proto.SerializeAsString());
}

}  // namespace learner::caffe
