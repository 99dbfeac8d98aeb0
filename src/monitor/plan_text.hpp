#pragma once

#include <string>

#include "caffe/layers/net_graph.hpp"
#include "compiler/passes/target.hpp"
#include "compiler/plan/program.hpp"
#include "compiler/plan/traffic.hpp"
#include "engine/memory_summary.hpp"

namespace learner {

// The layers that exchange their factors, in the order of backward.
std::vector<std::string> factored_layers(const Program& program);

// How the ranks combine their work, and what that sends. Nothing for one rank.
std::vector<std::string> exchange_summary(const Program& program, const Target& target);

// A line for each collective of a step.
std::vector<std::string> exchange_lines(const Program& program);

// The largest batches that fit a limit.
struct LargestBatches {
  Index unfitted, unsplit, at_all;
};

struct PlannedNet {
  const NetGraph& net;
  const ParameterTable& table;
  const Program& program;
  const Target& target;
  MemoryUse memory;
  MemoryFitSummary memory_fit;
  std::optional<ScalingEstimate> scaling;
  std::optional<LargestBatches> largest;
};

// Shapes, ops, memory and traffic, for people and for programs.
std::string plan_text(const PlannedNet& planned);
std::string plan_json(const PlannedNet& planned);

}  // namespace learner
