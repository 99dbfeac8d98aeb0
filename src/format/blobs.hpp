#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/job_files.hpp"
#include "base/shape.hpp"
#include "caffe.pb.h"
#include "format/roles.hpp"

namespace learner {

// An array from a file, in Caffe's order.
struct Blob {
  Shape shape;
  std::vector<float> values;
  bool has_legacy_shape = false;  // Four axes, padded in front with ones.

  bool fits(const Shape& wanted) const;
};

inline std::span<const float> as_span(const google::protobuf::RepeatedField<float>& values) {
  return {values.data(), static_cast<std::size_t>(values.size())};
}

Blob from_proto(const caffe::BlobProto& proto);
void to_proto(const Shape& shape, std::span<const float> values, caffe::BlobProto& proto);

bool all_finite(std::span<const float> values);

// Throws an error that says what else `bytes` are, if that shows.
void parse_binary_proto(const std::string& bytes, const Path& file, Role role,
                        google::protobuf::Message& message);

// A file that is one blob.
Blob read_blob(const Path& file, const JobFiles& files);

// A mean image, of shape (C, H, W).
Blob as_mean(Blob blob);
Blob read_mean(const Path& file, const JobFiles& files);
void write_mean(const Path& file, const Blob& mean);
std::vector<float> channel_means(const Blob& mean);

}  // namespace learner
