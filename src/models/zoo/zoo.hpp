#pragma once

#include <string>
#include <vector>

#include "models/zoo/modules.hpp"

namespace learner::models {

// The settings with which a model is fine-tuned by default.
struct Recipe {
  double rate;         // AdamW's for the last block, at a batch of 32.
  double layer_decay;  // As in the solver.
  double head_factor;  // The lr_mult of a new head.
  // The net takes images of any size, so it may train on smaller ones than it is tested on.
  bool trains_smaller;
  double least_area = 0.2;  // Of a random crop, as a fraction of the image.
};

// An image classifier that `learner new` can write.
struct Architecture {
  std::string name;
  std::string summary;
  std::string timm_name;
  std::string weights;  // The tag of its usual weights, after `timm_name`.
  // Adds the layers from the images to the features that the head reads.
  Name (*add_backbone)(Modules&, const Name& images);
  std::string head;  // The name of that layer.
  Recipe recipe;
  ImageStyle style = {};
};

const std::vector<Architecture>& architectures();

}  // namespace learner::models
