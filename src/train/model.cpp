#include "train/model.hpp"

#include "runtime/executor.hpp"
#include "train/batches.hpp"
#include "train/fit_model.hpp"
#include "train/pairing.hpp"
#include "train/refusal.hpp"

namespace learner {

Model::Model(const ModelRecipe& recipe) : Model(Trial{}, recipe) {
  if (!fits) refuse_for_memory(*this, recipe);
}

Model::Model(Trial /*tag*/, const ModelRecipe& recipe)
    : budget(recipe.budget), shares_host_memory(recipe.target.speeds.bytes_to_host == 0) {
  std::deque<Slicer> slicers;
  for (const NetSpec& spec : recipe.specs) {
    const Net* owner = nets.empty() ? nullptr : &nets.front().net;
    Slicer& slicer =
        slicers.emplace_back(spec, recipe.open_source, table, owner, budget.wish.slices);
    nets.push_back({slicer.net(slicer.fewest()), slicer.sources(), {}});
    nets.back().leaders = pair_sources(nets.back());
  }

  CompileOptions options = recipe.options;
  const Graph& first = nets.front().net.graph;
  if (first.objective == TensorId::none) options.training.reset();
  layout = options.training ? StateLayout(table, &first, options.training->rule.descent.histories())
                            : StateLayout(table, nullptr);
  fit_model(*this, slicers, recipe.target, options);
}

MemoryUse Model::memory_use() const {
  MemoryUse use{.weights = layout.bytes, .history = layout.history_bytes()};
  if (budget.marks_weights) use.buffers = layout.bytes;
  use.staging = static_cast<std::size_t>(budget.states_on_host *
                                         static_cast<double>(use.weights + use.history));
  for (const CompiledNet& compiled : nets) {
    use.arena = std::max(use.arena, compiled.program.arena_bytes());
    use.buffers += Executor::own_bytes(compiled.program);
    use.offloaded += compiled.program.host_bytes;
    (shares_host_memory ? use.buffers : use.staging) +=
        Batches::kBuffers * compiled.program.input_bytes;
  }
  return use;
}

ArenaRoom Model::room_within(Index device_bytes) const {
  const MemoryUse use = memory_use();
  const Index on_host = budget.free_host_bytes - static_cast<Index>(use.staging);
  if (shares_host_memory) device_bytes = std::min(device_bytes, on_host);
  // Without room on the host for the batches, no arena is small enough.
  const Index arena =
      on_host < 0 ? on_host : device_bytes - static_cast<Index>(use.device_bytes() - use.arena);
  return {budget.least_of_ranks(arena), shares_host_memory ? 0 : budget.least_of_ranks(on_host),
          budget.wish.least_offloaded_bytes};
}

}  // namespace learner
