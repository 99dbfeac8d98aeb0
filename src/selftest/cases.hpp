#pragma once

#include <string>
#include <vector>

#include "base/shape.hpp"

namespace learner::selftest {

// A few layers that end in a top "y". Their inputs are "a", "b" and "c", and "labels" from 0 to 4.
struct Case {
  std::string name;
  std::vector<Shape> inputs;
  std::vector<std::string> layers;  // The text inside each `layer { }`, without a name.
  Shape labels = {};
  bool learns = true;  // Otherwise the net only runs forward, as a test net does.
  // A ReLU or a maximum follows a product, whose rounding can send a gradient the other way. Such
  // gradients can be compared only in fp32.
  bool has_kinks = false;
};

const std::vector<Case>& cases();

}  // namespace learner::selftest
