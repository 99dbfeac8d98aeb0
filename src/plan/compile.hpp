#pragma once

#include <optional>

#include "passes/target.hpp"
#include "plan/training.hpp"

namespace learner {

struct CompileOptions {
  std::optional<Training> training = {};  // Without it, the program only runs forward.
  bool fuse = true;
};

// The one list of passes. The result is verified.
Program compile(Graph graph, const ParameterTable& table, const StateLayout& state,
                const Target& target, const CompileOptions& options);

}  // namespace learner
