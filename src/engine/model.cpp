#include "engine/model.hpp"

#include <algorithm>

#include "backend/runtime/executor.hpp"
#include "base/text.hpp"
#include "compiler/ops/statistics.hpp"
#include "engine/batches.hpp"
#include "engine/fit_model.hpp"

namespace learner::engine {

using compiler::ArenaRoom;

Budget budget_on(distributed::World& world, const backend::Device& device,
                 const MemoryOptions& options) {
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
    : specs(model_spec.specs),
      budget(model_spec.budget),
      shares_host_memory(model_spec.target.speeds.bytes_to_host == 0),
      target(model_spec.target),
      options(model_spec.options) {
  std::deque<BatchSplitter> splitters;
  for (const caffe::NetSpec& spec : specs) {
    const caffe::NetGraph* owner = nets.empty() ? nullptr : &nets.front().net;
    const caffe::NetRequest request = nets.size() < model_spec.requests.size()
                                          ? model_spec.requests[nets.size()]
                                          : caffe::NetRequest{};
    BatchSplitter& splitter = splitters.emplace_back(spec, model_spec.open_source, table, owner,
                                                     budget.options.accumulates, request);
    nets.push_back({splitter.net(splitter.fewest()), splitter.sources(), {}, {request}});
    nets.back().leaders = pair_sources(nets.back());
  }
  const compiler::Graph& first = nets.front().net.graph;
  if (first.objective == compiler::TensorId::none) options.training.reset();
  layout = options.training ? compiler::StateLayout(table, &first, options.training->rule)
                            : compiler::StateLayout(table, nullptr);
  fit_model(*this, splitters);
}

Index CompiledNet::shared_statistics_rows() const {
  Index rows = 0;
  for (const compiler::Step& step : program.last.steps) {
    if (const auto* join = step.node.as<ops::JoinStatistics>()) rows += join->params.rows_each;
  }
  return rows;
}

caffe::NetGraph Model::rebuild(std::size_t index, const caffe::NetRequest& request) const {
  const CompiledNet& first = nets[index];
  const auto describe = [&](const caffe::LayerSpec&, std::size_t layer) {
    return first.net.data[first.net.data_index(layer)].format;
  };
  return caffe::rebuild_net(specs[index], describe, table, first.net, request);
}

CompiledNet Model::recompile(std::size_t index, const PlanKey& key) const {
  const CompiledNet& first = nets[index];
  CompiledNet compiled{
      .net = rebuild(index, key.request), .sources = {}, .program = {}, .key = key};
  std::map<std::size_t, std::size_t> leaders;  // A leader may be among the layers that do not run.
  for (const caffe::DataInputs& inputs : compiled.net.data) {
    const std::size_t same = first.net.data_index(inputs.layer);
    compiled.sources.push_back(first.sources[same]);
    compiled.leaders.push_back(
        leaders.emplace(first.leaders[same], compiled.leaders.size()).first->second);
  }
  compiler::CompileOptions own{key.mode == PlanKey::Mode::forward ? std::nullopt : options.training,
                               options.left_out, key.micro_batches};
  compiler::Program& program = compiled.program =
      compiler::compile(compiled.net.graph, table, layout, target, own);

  ArenaRoom room = own_room(budget.device_bytes());
  room.arena_bytes -=
      std::max<Index>(static_cast<Index>(backend::Executor::own_bytes(program)) -
                          static_cast<Index>(backend::Executor::own_bytes(first.program)),
                      0);
  const auto excess = [&] { return static_cast<Index>(program.arena_bytes()) - room.arena_bytes; };
  if (compiler::Target lean = target; excess() > 0 && lean.shorten_lifetimes())
    program = compiler::compile(compiled.net.graph, table, layout, lean, own);
  if (excess() > 0 && own.training && budget.options.checkpoints) {
    own.room = room;
    program = compiler::compile(compiled.net.graph, table, layout, target, own);
  }
  // The first plans have their arena, even where the budget has little room beside them.
  if (excess() > 0 && program.arena_bytes() > memory_use().arena)
    fail("it needs {} more memory than is available", format_bytes(excess()));
  if (key.mode == PlanKey::Mode::diagnose) program.update.reset();
  return compiled;
}

MemoryUse Model::memory_use() const {
  MemoryUse use{.weights = layout.bytes, .history = layout.history_bytes()};
  if (budget.marks_weights) use.buffers = layout.bytes;
  use.staging = static_cast<std::size_t>(budget.states_on_host *
                                         static_cast<double>(use.weights + use.history));
  for (const CompiledNet& compiled : nets) {
    use.arena = std::max(use.arena, compiled.program.arena_bytes());
    use.buffers += backend::Executor::own_bytes(compiled.program);
    use.offloaded += compiled.program.host_bytes;
    (shares_host_memory ? use.buffers : use.staging) +=
        Batches::kBuffers * compiled.program.input_bytes;
  }
  return use;
}

ArenaRoom Model::own_room(Index device_bytes) const {
  const MemoryUse use = memory_use();
  const Index on_host = budget.free_host_bytes - static_cast<Index>(use.staging);
  if (shares_host_memory) device_bytes = std::min(device_bytes, on_host);
  // Without room on the host for the batches, no arena is small enough.
  const Index arena =
      on_host < 0 ? on_host : device_bytes - static_cast<Index>(use.device_bytes() - use.arena);
  return {arena, shares_host_memory ? 0 : on_host, budget.options.least_offloaded_bytes};
}

ArenaRoom Model::room_within(Index device_bytes) const {
  ArenaRoom room = own_room(device_bytes);
  room.arena_bytes = budget.least_of_ranks(room.arena_bytes);
  if (!shares_host_memory) room.host_bytes = budget.least_of_ranks(room.host_bytes);
  return room;
}

}  // namespace learner::engine
