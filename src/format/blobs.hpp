#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/job_files.hpp"
#include "base/shape.hpp"
#include "caffe.pb.h"

namespace learner {

// An array from a file, in Caffe's order.
struct Blob {
  Shape shape;
  std::vector<float> values;
  bool has_legacy_shape = false;  // Four axes, padded in front with ones.

  bool fits(const Shape& wanted) const;
};

struct LayerBlobs {
  std::string name;
  std::vector<Blob> blobs;
};

Blob from_proto(const caffe::BlobProto& proto);
void to_proto(const Shape& shape, std::span<const float> values, caffe::BlobProto& proto);

// `what` names the kind of file for the error, as in "a .solverstate".
void read_binary_proto(const Path& file, std::string_view what, google::protobuf::Message& message,
                       const JobFiles& files);
void write_binary_proto(const Path& file, const google::protobuf::Message& message);

// The layers of a .caffemodel that have blobs.
std::vector<LayerBlobs> read_weights(const Path& file, const JobFiles& files);

// A file that is one blob.
Blob read_blob(const Path& file, std::string_view what, const JobFiles& files);

// A mean image, of shape (C, H, W).
Blob read_mean(const Path& file, const JobFiles& files);
void write_mean(const Path& file, const Blob& mean);
std::vector<float> channel_means(const Blob& mean);

}  // namespace learner
