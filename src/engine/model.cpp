#include "engine/model.hpp"

#include <algorithm>

#include "backend/runtime/executor.hpp"
#include "engine/batches.hpp"
#include "engine/fit_model.hpp"

namespace learner {

Budget budget_on(World& world, const Device& device, const MemoryOptions& options) {
  const auto least = [&world](Index own) { return std::ranges::min(world.gather(own)); };
  Budget budget{.options = options,
                .free_device_bytes = least(device.free_bytes()),
                .free_host_bytes = least(world.memory_share()),
                .least_of_ranks = least};
  if (const Index limit = least(options.limit.value_or(Budget::kUnlimited));
      limit < Budget::kUnlimited)
    budget.options.limit = limit;
  return budget;
}

Model::Model(const ModelSpec& model_spec) : Model(Trial{}, model_spec) {
  if (!fits) refuse_for_memory(*this, model_spec);
}

Model::Model(Trial /*tag*/, const ModelSpec& model_spec)
    : budget(model_spec.budget), shares_host_memory(model_spec.target.speeds.bytes_to_host == 0) {
  std::deque<BatchSplitter> splitters;
  for (const NetSpec& spec : model_spec.specs) {
    const NetGraph* owner = nets.empty() ? nullptr : &nets.front().net;
    BatchSplitter& splitter = splitters.emplace_back(spec, model_spec.open_source, table, owner,
                                                     budget.options.accumulates);
    nets.push_back({splitter.net(splitter.fewest()), splitter.sources(), {}});
    nets.back().leaders = pair_sources(nets.back());
  }

  CompileOptions options = model_spec.options;
  const Graph& first = nets.front().net.graph;
  if (first.objective == TensorId::none) options.training.reset();
  layout = options.training ? StateLayout(table, &first, options.training->rule.descent.histories())
                            : StateLayout(table, nullptr);
  fit_model(*this, splitters, model_spec.target, options);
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
          budget.options.least_offloaded_bytes};
}

}  // namespace learner
