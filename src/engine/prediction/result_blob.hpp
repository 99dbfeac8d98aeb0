#pragma once

#include "caffe/format/net_spec.hpp"

namespace learner {

// The layers that lead from a net's images to one blob.
struct InferenceNet {
  NetSpec spec;  // Its first layer is the data or Input layer, with only the images as its top.
  std::string blob;
  bool has_scores;  // The blob, if it has the shape for it, holds a score for each class.
  bool has_boxes = false;
};

// Without a `blob` it is what the metrics of positions judge, or else the losses, or else the one
// output. It throws if that is not one blob.
InferenceNet inference_net(const NetSpec& net, const std::string& blob);

void check_has_blob(const NetSpec& net, const std::string& blob);

}  // namespace learner
