#include "passes/prune.hpp"

#include <algorithm>

#include "passes/links.hpp"

namespace learner {

void prune(Graph& graph) {
  std::vector<bool> is_read(graph.tensors.size());
  const auto whole = [&](TensorId id) { return graph[id].within ? graph[id].within->whole : id; };
  const auto is_needed = [&](TensorId id) {
    return id != TensorId::none && (is_read[slot(whole(id))] || !graph[id].in_arena());
  };
  for (std::size_t position = graph.nodes.size(); position-- > 0;) {
    Node& node = graph.nodes[position];
    if (std::ranges::none_of(node.outputs, is_needed)) {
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

}  // namespace learner
