#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/random.hpp"
#include "graph/tensor.hpp"

namespace learner {

// An index into ParameterTable::parameters.
using ParameterId = std::size_t;

// A blob that outlives a step: a weight, a bias or a running statistic.
struct Parameter {
  std::string name;  // "conv1[0]", after the layer that owns it.
  Shape shape;
  Layout layout = Layout::plain;
  float rate_multiplier = 1;
  float decay_multiplier = 1;
  // Starting values, in Caffe's order.
  std::function<std::vector<float>(const Random&)> fill = {};
};

// The parameters of all the nets of a job, in the order of their first use.
struct ParameterTable {
  std::vector<Parameter> parameters;
};

}  // namespace learner
