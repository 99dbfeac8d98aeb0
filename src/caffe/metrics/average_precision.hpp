#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "base/shape.hpp"
#include "compiler/ops/box.hpp"

namespace learner::caffe::metrics {

// Reads `count` structs of floats, starting at value number `first`.
template <class Row>
std::vector<Row> rows_at(std::span<const float> values, Index first, Index count) {
  std::vector<Row> rows(count);
  std::memcpy(rows.data(), values.subspan(first, count * ops::kValuesOf<Row>).data(),
              count * sizeof(Row));
  return rows;
}

// The matches of all detections of one class.
struct Matches {
  struct Found {
    double score;
    bool is_hit;
  };

  std::vector<Found> found;
  Index truths = 0;
};

// All but the first replace each precision by the best at that recall or a higher one.
enum class Averaging { integral, max_integral, eleven_points, coco };

// Both need at least one ground truth. Among equal scores, the earlier one ranks higher.
double average_precision(Matches matches, Averaging averaging);
double recall(const Matches& matches);

// COCO's protocol, for any measure of similarity between a detection and a ground truth.

// The detections and ground truths of one class in one image.
struct Scene {
  struct Truth {
    double area;
    bool is_ignored;
    bool is_crowd;  // Any number of detections may match it.
  };

  struct Found {
    double score, area;
    std::vector<double> likeness;  // The similarity to each ground truth.
  };

  std::vector<Truth> truths;
  std::vector<Found> found;  // Best first.
};

// One number of COCO's summary.
struct CocoFigure {
  enum class Kind { precision, recall };
  enum class Sizes { all, small, medium, large };

  Kind kind;
  Sizes sizes;
  Index most_found;      // The most detections that count in a scene.
  double threshold = 0;  // 0 is the mean over 0.5, 0.55 and so on up to 0.95.
};

// The mean over the classes that have a ground truth of those sizes, or -1 if none has.
double coco_figure(std::span<const std::vector<Scene>> classes, const CocoFigure& figure);

}  // namespace learner::caffe::metrics
