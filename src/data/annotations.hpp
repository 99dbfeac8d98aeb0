#pragma once

#include <bit>
#include <vector>

#include "base/person.hpp"
#include "base/sample.hpp"
#include "caffe.pb.h"

namespace learner {

// What a record says of its image, beyond a label.
struct Annotations {
  struct Object {
    int label;
    Box box;     // In fractions of the image.
    float area;  // In pixels.
    int instance = 0;
    bool is_difficult = false;
  };

  std::vector<Object> objects;
  std::vector<Joint> joints = {};  // Of the first object.
  int image_number = 0;
};

// Throws if they are broken. `classes` is 0 if their number is not known.
Annotations read_annotations(const caffe::AnnotatedDatum& record, Size image, Index classes);

// Throws if a box, in fractions of the image, is empty, or is outside it by more than a pixel and
// more than a hundredth.
void check_box(const Box& box, Size image);

Box in_pixels(const Box& box, Size image);

template <class Row>
void append_row(std::vector<float>& values, const Row& row) {
  const auto floats = std::bit_cast<std::array<float, kValuesOf<Row>>>(row);
  values.insert(values.end(), floats.begin(), floats.end());
}

}  // namespace learner
