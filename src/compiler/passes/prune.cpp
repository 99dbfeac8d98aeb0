#include <algorithm>

#include "compiler/ops/recurrent.hpp"
#include "compiler/passes/links.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {

Links::Links(Graph& graph)
    : graph_(graph), uses_(graph.use_counts()), writers_(uses_.size()), readers_(uses_.size()) {
  for (Node& node : graph.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != TensorId::none) readers_[slot(node.inputs[i])].push_back({&node, i});
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != TensorId::none) writers_[slot(node.outputs[i])] = {&node, i};
    }
  }
}

NodeLabel merged_label(const Graph& graph, const Node& earlier, const Node& later) {
  return graph.fp32_layers.contains(later.label.layer) ? later.label : earlier.label;
}

void erase_cleared_nodes(Graph& graph) {
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

void prune(Graph& graph) {
  std::vector<bool> is_read(graph.tensors.size());
  const auto whole = [&](TensorId id) { return graph[id].within ? graph[id].within->whole : id; };
  const auto is_needed = [&](TensorId id) {
    return id != TensorId::none && (is_read[slot(whole(id))] || !graph[id].in_arena());
  };
  for (std::size_t position = graph.nodes.size(); position-- > 0;) {
    Node& node = graph.nodes[position];
    if (std::ranges::none_of(node.outputs, is_needed) && !node.op->traits().has_side_effects) {
      node.op = nullptr;
      continue;
    }
    for (std::size_t i = node.op->traits().first_optional_output; i < node.outputs.size(); ++i) {
      if (!is_needed(node.outputs[i])) node.outputs[i] = TensorId::none;
    }
    for (const TensorId input : node.inputs) {
      if (input != TensorId::none) is_read[slot(whole(input))] = true;
    }
  }
  erase_cleared_nodes(graph);
}

void elide_accumulations(Graph& graph) {
  const std::vector<TensorId> roots = graph.view_roots();
  std::vector<int> readers(roots.size());
  for (const Node& node : graph.nodes) {
    if (node.op->traits().is_view) continue;
    for (const TensorId input : node.inputs) {
      if (input != TensorId::none) ++readers[slot(roots[slot(input)])];
    }
  }
  std::erase_if(graph.nodes, [&](const Node& node) {
    const auto* accumulate = node.as<ops::Accumulate>();
    // An Accumulate that does not restart adds to an earlier one in the same place, so it must stay
    // in order.
    if (accumulate == nullptr || accumulate->params.keep != 0 || !accumulate->params.restarts)
      return false;
    const TensorId value = roots[slot(node.inputs[0])];
    if (!graph[value].in_arena() || readers[slot(value)] != 1) return false;
    graph[value].address = graph[node.outputs[0]].address;
    return true;
  });
}

}  // namespace learner::compiler
