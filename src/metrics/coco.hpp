#pragma once

// COCO's protocol, for any measure of how alike a found thing and a true one are.

#include <span>
#include <vector>

#include "base/shape.hpp"

namespace learner::metrics {

// What there is of one class in one image.
struct Scene {
  struct Truth {
    double area;
    bool is_ignored;
    bool is_crowd;  // Any number of found things may match it.
  };

  struct Found {
    double score, area;
    std::vector<double> likeness;  // To each truth.
  };

  std::vector<Truth> truths;
  std::vector<Found> found;  // Best first.
};

// One figure of COCO's summary.
struct CocoFigure {
  enum class Kind { precision, recall };
  enum class Sizes { all, small, medium, large };

  Kind kind;
  Sizes sizes;
  Index most_found;      // In a scene.
  double threshold = 0;  // 0 is the mean over 0.5, 0.55 and so on up to 0.95.
};

// The mean over the classes that have a truth of those sizes, or -1 if none has.
double coco_figure(std::span<const std::vector<Scene>> classes, const CocoFigure& figure);

}  // namespace learner::metrics
