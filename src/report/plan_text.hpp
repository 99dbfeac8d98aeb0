#pragma once

#include <string>

#include "layers/net.hpp"
#include "plan/predict.hpp"
#include "report/memory_text.hpp"

namespace learner {

// The largest batches that fit a limit.
struct LargestBatches {
  Index unaided, unsliced, at_all;
};

struct PlannedNet {
  const Net& net;
  const ParameterTable& table;
  const Program& program;
  const Target& target;
  MemoryUse memory;
  Relief relief;
  std::optional<Prediction> prediction;
  std::optional<LargestBatches> largest;
};

// Shapes, ops, memory and traffic, for people and for programs.
std::string plan_text(const PlannedNet& planned);
std::string plan_json(const PlannedNet& planned);

}  // namespace learner
