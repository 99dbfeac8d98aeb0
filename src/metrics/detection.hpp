#pragma once

#include <span>

#include "metrics/precision.hpp"

namespace learner::metrics {

// The blobs of all the images of a test, one image after another.
struct DetectionSet {
  Index classes, background;
  bool cuts_detections;  // To their image.
  Index detections_each, objects_each;
  std::span<const float> detections, objects;
  // For each image, its pixels and each object's. Without them, no figure by size means anything.
  std::span<const float> areas = {};
};

struct VocRule {
  Averaging averaging;
  float least_overlap;
  bool counts_difficult;
};

// The mean over the classes that have objects, or 0 if none has.
double mean_average_precision(const DetectionSet& set, const VocRule& rule);

// The first `count` of COCO's twelve.
std::vector<double> coco_box_figures(const DetectionSet& set, Index count);

}  // namespace learner::metrics
