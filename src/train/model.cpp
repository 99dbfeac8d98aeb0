#include "train/model.hpp"

#include "runtime/executor.hpp"

namespace learner {

Model::Model(const std::vector<NetSpec>& specs, const OpenSource& open_source, const Target& target,
             CompileOptions options) {
  for (const NetSpec& spec : specs) {
    const Net* owner = nets.empty() ? nullptr : &nets.front().net;
    CompiledNet& compiled = nets.emplace_back();
    const auto describe = [&](const LayerSpec& layer) {
      return compiled.sources.emplace_back(open_source(layer))->format();
    };
    compiled.net = build_net(spec, describe, table, owner);
  }
  const Graph& first = nets.front().net.graph;
  if (first.objective == TensorId::none) options.training.reset();
  layout = options.training ? StateLayout(table, &first, options.training->rule.descent.histories())
                            : StateLayout(table, nullptr);
  for (CompiledNet& compiled : nets) {
    compiled.program = with_context(compiled.net.origin.where(), [&] {
      return compile(compiled.net.graph, table, layout, target, options);
    });
    options.training.reset();
  }
}

MemoryUse Model::memory_use() const {
  MemoryUse use{
      .weights = layout.bytes, .history = layout.history_bytes(), .arena = 0, .buffers = 0};
  for (const CompiledNet& compiled : nets) {
    use.arena = std::max(use.arena, compiled.program.arena_bytes());
    use.buffers += Executor::own_bytes(compiled.program);
  }
  return use;
}

}  // namespace learner
