#pragma once

#include <optional>

#include "compiler/graph/topology.hpp"

namespace learner::distributed {

// The options of IBM's Distributed Deep Learning library, which --ddl takes.
struct DdlOptions {
  std::optional<compiler::Grid> grid;
  bool is_hierarchical = false;  // Uses the hierarchical all-reduce even if a library has its own.
  int dump_interval = 0;
  int verbosity = 0;
  bool asks_to_rebind = false;
};

// Reads "-mode n:4x1x1 -dev_sync 1". Throws UsageError.
DdlOptions parse_ddl(const std::string& text);

}  // namespace learner::distributed
