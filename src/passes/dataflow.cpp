#include "passes/dataflow.hpp"

#include <algorithm>

namespace learner {
namespace {

constexpr Dataflow::Id kNoValue = UINT32_MAX;

Index padded(std::size_t bytes) { return static_cast<Index>(round_up(bytes, kAlignment)); }

bool is_in_arena(const Graph& graph, TensorId id) {
  return id != TensorId::none && graph[id].in_arena();
}

// Gradients, gathered statistics and recurrent state change while a pass runs.
bool may_change(const Graph& graph, TensorId id) {
  if (id == TensorId::none) return false;
  const Address& address = graph[id].address;
  if (address.region != Region::derived) return address.region == Region::exchange;
  return std::ranges::count(graph.carried, address.offset, &Graph::Carried::offset) > 0;
}

// Batch statistics are small and stay, so that no rank has to ask the others for them again.
bool is_repeatable(const Graph& graph, const Node& node) {
  const auto lasts = [&](TensorId id) { return id != TensorId::none && !graph[id].in_arena(); };
  return !node.op->traits().couples_samples && std::ranges::none_of(node.outputs, lasts) &&
         std::ranges::none_of(node.inputs, [&](TensorId id) { return may_change(graph, id); });
}

double typical_seconds(const Graph& graph, const Node& node, const Target::Speeds& speeds) {
  std::size_t bytes = 0;
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *operands) bytes += id == TensorId::none ? 0 : graph[id].bytes();
  }
  return speeds.seconds_for(node.op->traits().flops, bytes);
}

std::vector<TensorId> replaceable_inputs(const Graph& graph, const Node& node) {
  const auto is_whole = [&](TensorId id) { return is_in_arena(graph, id) && !graph[id].within; };
  std::vector<TensorId> inputs;
  if (!is_whole(node.outputs[0])) return inputs;
  for (const std::size_t index : node.op->traits().overwrites) {
    const TensorId input = node.inputs[index];
    if (is_whole(input) && graph[input].bytes() == graph[node.outputs[0]].bytes())
      inputs.push_back(input);
  }
  return inputs;
}

}  // namespace

Dataflow::Dataflow(const Graph& graph, const Target& target)
    : value_of(graph.tensors.size(), kNoValue) {
  const std::vector<TensorId> owners = graph.owners();
  const auto values_among = [&](const std::vector<TensorId>& operands) {
    Ids found(&lists);
    found.reserve(operands.size());
    for (const TensorId id : operands) {
      if (!is_in_arena(graph, id)) continue;
      const TensorId owner = owners[slot(id)];
      if (value_of[slot(owner)] == kNoValue) {
        value_of[slot(owner)] = static_cast<Id>(values.size());
        values.push_back({owner, padded(graph[owner].bytes()), Ids(&lists)});
      }
      const Id value = value_of[slot(id)] = value_of[slot(owner)];
      if (std::ranges::count(found, value) == 0) found.push_back(value);
    }
    return found;
  };

  while (turn < graph.nodes.size() && !graph.nodes[turn].label.backward) ++turn;
  for (const Node& node : graph.nodes) {
    const auto position = static_cast<Id>(tasks.size());
    tasks.push_back({values_among(node.inputs), values_among(node.outputs),
                     values_among(replaceable_inputs(graph, node)),
                     padded(target.scratch_bytes(*node.op)),
                     typical_seconds(graph, node, target.speeds)});
    for (const Id read : tasks.back().reads) {
      if (position < turn) values[read].last_forward_use = position;
      values[read].is_read_backward = position >= turn;
    }
    for (const Id written : tasks.back().writes) {
      Value& value = values[written];
      value.writers.push_back(position);
      value.last_forward_use = position;
      value.is_repeatable = value.is_repeatable && is_repeatable(graph, node);
      value.seconds += tasks.back().seconds;
    }
  }
}

}  // namespace learner
