#pragma once

#include <vector>

#include "base/shape.hpp"

namespace learner::simulator {

// A convolution as cuDNN's descriptors give it. Shapes are N, C and then the spatial axes.
struct Convolution {
  enum class Result { y, x, w };

  // Fills one of the three from the other two. All are packed, with the channels last.
  void compute(Result result, std::vector<float>& x_values, std::vector<float>& w_values,
               std::vector<float>& y_values) const;

  Shape x, w, y;
  Shape stride, pad, dilation;
  bool flips_filter;
};

}  // namespace learner::simulator
