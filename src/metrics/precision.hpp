#pragma once

#include <vector>

#include "base/shape.hpp"

namespace learner::metrics {

// On all that was found of one class.
struct Verdicts {
  struct Found {
    double score;
    bool is_hit;
  };

  std::vector<Found> found;
  Index truths = 0;
};

// All but the first replace each precision by the best at that recall or a higher one.
enum class Averaging { integral, max_integral, eleven_points, coco };

// Both need a truth. Of equal scores, the earlier counts as the better.
double average_precision(Verdicts verdicts, Averaging averaging);
double recall(const Verdicts& verdicts);

}  // namespace learner::metrics
