#pragma once

#include <optional>
#include <string>

#include "base/shape.hpp"
#include "caffe.pb.h"

namespace learner {

// What the layers that read records have in common, though each type has a message of its own.
struct DataSpec {
  // "data_param.source".
  std::string field(const std::string& name) const { return message + "." + name; }

  std::string message;
  std::string source;
  Index batch;
  bool shuffles = false;
  bool is_in_streams = false;  // Each sample of the global batch reads on where it stopped.
  Index most_skipped = 0;      // Below this many records are skipped at the start.
};

// Empty for other layers.
std::optional<DataSpec> data_spec(const caffe::LayerParameter& param);

bool reads_annotations(const caffe::LayerParameter& param);
bool reads_streams(const caffe::LayerParameter& param);

// For a layer that has a DataSpec.
void set_data_batch(caffe::LayerParameter& param, std::uint32_t batch);

// Makes it a Data layer, unless it reads annotations, that takes its records' pixels as they come:
// with no resize, crop or mean image.
void make_plain_data_layer(caffe::LayerParameter& param);

}  // namespace learner
