#pragma once

#include <string>
#include <vector>

namespace learner::runs {

struct Curve {
  struct Point {
    double step, value;
  };

  std::size_t run;
  std::vector<Point> points = {};  // Finite ones, by step. There is at least one.
};

// A figure with an SVG plot. A long curve is drawn as the means of neighbouring points.
std::string chart(const std::string& title, const std::vector<Curve>& curves);

}  // namespace learner::runs
