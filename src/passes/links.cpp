#include "passes/links.hpp"

namespace learner {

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

void erase_cleared_nodes(Graph& graph) {
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace learner
