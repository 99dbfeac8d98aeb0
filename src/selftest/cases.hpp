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
};

const std::vector<Case>& cases();

}  // namespace learner::selftest
