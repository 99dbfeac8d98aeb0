#pragma once

// Boxes, and the rows of floats in which blobs hold them.

#include "base/shape.hpp"
#include "compiler/graph/tensor.hpp"

namespace learner::compiler::ops {

struct Box {
  LEARNER_KERNEL float width() const { return xmax - xmin; }
  LEARNER_KERNEL float height() const { return ymax - ymin; }
  LEARNER_KERNEL float centre_x() const { return (xmin + xmax) / 2; }
  LEARNER_KERNEL float centre_y() const { return (ymin + ymax) / 2; }
  LEARNER_KERNEL float area() const { return width() > 0 && height() > 0 ? width() * height() : 0; }

  // The part that is inside `bounds`, which may have no area.
  LEARNER_KERNEL Box within(const Box& bounds) const {
    return {xmin < bounds.xmin ? bounds.xmin : xmin, ymin < bounds.ymin ? bounds.ymin : ymin,
            xmax > bounds.xmax ? bounds.xmax : xmax, ymax > bounds.ymax ? bounds.ymax : ymax};
  }

  // Converts `inner`, which is given in fractions of this box, to this box's coordinates.
  LEARNER_KERNEL Box part(const Box& inner) const {
    return {xmin + inner.xmin * width(), ymin + inner.ymin * height(), xmin + inner.xmax * width(),
            ymin + inner.ymax * height()};
  }

  // The reverse of `whole.part`.
  LEARNER_KERNEL Box in_fractions_of(const Box& whole) const {
    return {(xmin - whole.xmin) / whole.width(), (ymin - whole.ymin) / whole.height(),
            (xmax - whole.xmin) / whole.width(), (ymax - whole.ymin) / whole.height()};
  }

  // The intersection over the union.
  LEARNER_KERNEL float overlap(const Box& other) const {
    const float shared = within(other).area();
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  // The fraction of this box that `other` covers.
  LEARNER_KERNEL float share_in(const Box& other) const {
    const float shared = within(other).area();
    return shared > 0 ? shared / area() : 0;
  }

  float xmin, ymin, xmax, ymax;
};

// The whole image, in fractional coordinates.
constexpr Box kWholeImage{0, 0, 1, 1};

// The value of every field in an unused row.
constexpr float kUnused = -1;

struct ObjectRow {
  LEARNER_KERNEL bool is_used() const { return image >= 0 && box.area() > 0; }

  float image, label, instance;
  Box box;
  float difficult;
};

struct DetectionRow {
  float image, label, score;
  Box box;
};

template <class Row>
constexpr Index kValuesOf = sizeof(Row) / sizeof(float);

}  // namespace learner::compiler::ops
