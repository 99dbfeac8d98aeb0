#pragma once

#include <deque>
#include <vector>

#include "base/owned.hpp"
#include "data/open_source.hpp"
#include "layers/net.hpp"
#include "plan/compile.hpp"
#include "report/plan_text.hpp"

namespace learner {

struct CompiledNet {
  Net net;
  std::vector<std::shared_ptr<const Source>> sources;  // One for each of net.data.
  Program program;
};

// The nets of a job, compiled, and their parameters. It needs no device.
struct Model : Immovable {
  // The first net is trained, if `options` say so and it has a loss. The others run forward, and
  // share its parameters by layer name.
  Model(const std::vector<NetSpec>& specs, const OpenSource& open_source, const Target& target,
        CompileOptions options);

  MemoryUse memory_use() const;

  ParameterTable table;
  StateLayout layout;
  std::deque<CompiledNet> nets;
};

}  // namespace learner
