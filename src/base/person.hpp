#pragma once

// What the loader tells a metric of the person in a sample, in the pixels of the stored image.

#include <array>

#include "base/box.hpp"

namespace learner {

struct Point {
  float x, y;
};

// x becomes m[0] x + m[1] y + m[2], and y becomes m[3] x + m[4] y + m[5].
struct AffineMap {
  Point operator()(Point p) const {
    return {m[0] * p.x + m[1] * p.y + m[2], m[3] * p.x + m[4] * p.y + m[5]};
  }

  AffineMap inverse() const {
    const float determinant = m[0] * m[4] - m[1] * m[3];
    AffineMap back{
        {m[4] / determinant, -m[1] / determinant, 0, -m[3] / determinant, m[0] / determinant, 0}};
    const Point moved = back({m[2], m[5]});
    back.m[2] = -moved.x;
    back.m[5] = -moved.y;
    return back;
  }

  std::array<float, 6> m;
};

struct Joint {
  bool is_given() const { return visibility > 0; }

  Point at;
  float visibility;
};

// A Joint for each of the person's follows it.
struct PersonRow {
  struct Region {
    Box box;
    float area, is_crowd;
  };

  static constexpr Index kMostOthers = 32;

  float image_number;
  AffineMap to_image;  // From the sample's pixels.
  Region own;
  // People of the image who have no joints. A row with no area is not used.
  std::array<Region, kMostOthers> others;
};

constexpr Index person_values(Index joints) {
  return kValuesOf<PersonRow> + joints * kValuesOf<Joint>;
}

}  // namespace learner
