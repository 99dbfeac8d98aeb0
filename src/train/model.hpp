#pragma once

#include <deque>
#include <vector>

#include "base/owned.hpp"
#include "data/open_source.hpp"
#include "layers/net.hpp"
#include "plan/compile.hpp"
#include "report/memory_text.hpp"
#include "train/budget.hpp"

namespace learner {

struct CompiledNet {
  // The samples of all slices.
  Index batch() const { return net.graph.batch * program.slices; }

  Net net;                                             // Its graph is that of one slice.
  std::vector<std::shared_ptr<const Source>> sources;  // One for each of net.data.
  Program program;
  Relief relief = {};
  std::vector<std::size_t> leaders = {};  // For each source, as pair_sources gives them.
};

// All that a model is made from. The first net is trained, if `options` say so and it has a loss.
// The others run forward, and share its parameters by layer name.
struct ModelRecipe {
  std::vector<NetSpec> specs;
  OpenSource open_source;
  Target target;
  CompileOptions options = {};
  Budget budget = {};
};

// The nets of a job, compiled, and their parameters. It needs no device.
struct Model : Immovable {
  struct Trial {};

  // Refuses nets that do not fit the budget.
  explicit Model(const ModelRecipe& recipe);
  Model(std::vector<NetSpec> specs, OpenSource open_source, Target target, CompileOptions options)
      : Model(ModelRecipe{std::move(specs), std::move(open_source), std::move(target),
                          std::move(options)}) {}
  // If they do not, it has them as small as they can be made.
  Model(Trial tag, const ModelRecipe& recipe);

  MemoryUse memory_use() const;
  // What the budget leaves beside all else that the nets need. Every rank calls it.
  ArenaRoom room_within(Index device_bytes) const;

  const Budget budget;
  const bool shares_host_memory;
  ParameterTable table;
  StateLayout layout;
  std::deque<CompiledNet> nets;
  bool fits = false;
  std::size_t unaided_bytes = 0;  // On the device, without the memory pass.
};

}  // namespace learner
