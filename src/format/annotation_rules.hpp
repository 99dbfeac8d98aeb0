#pragma once

// How the loader treats an image's boxes or joints.

#include <vector>

#include "base/shape.hpp"
#include "caffe.pb.h"

namespace learner {

struct Range {
  float lower = 1, upper = 1;
};

struct BoxRule {
  // Proposes crops.
  struct Sampler {
    // What some object must have in common with the crop, within `bounds`.
    enum class Measure { none, overlap, share_of_crop, share_of_object };

    Range scale, aspect;
    Measure measure;
    Range bounds;
    Index most_proposals, trials;
  };

  Index most_boxes;
  float expand_probability = 0, most_expansion = 1;
  std::vector<Sampler> samplers = {};
  // A box outlasts a crop if more than this share of it is inside, and perhaps its centre too.
  float least_share = 0;
  bool needs_centre = false;
};

struct PersonRule {
  static constexpr Index kMostJoints = 1000;
  float margin, most_scaling, most_shift;
  float most_turn, turn_probability;  // In radians.
  std::vector<Index> counterparts;    // Of each joint, in a mirror.
  bool draws_normally;
  float half_body_probability;
  std::vector<Index> upper_body;
};

// Both throw FieldError.
BoxRule read_box_rule(const caffe::LayerParameter& layer);
PersonRule read_person_rule(const caffe::LayerParameter& layer,
                            const std::vector<std::string>& joint_names);

}  // namespace learner
