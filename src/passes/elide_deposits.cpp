#include "passes/elide_deposits.hpp"

#include "ops/deposit.hpp"

namespace learner {

void elide_deposits(Graph& graph) {
  const std::vector<TensorId> roots = graph.view_roots();
  std::vector<int> readers(roots.size());
  for (const Node& node : graph.nodes) {
    if (node.op->traits().is_view) continue;
    for (const TensorId input : node.inputs) {
      if (input != TensorId::none) ++readers[slot(roots[slot(input)])];
    }
  }
  std::erase_if(graph.nodes, [&](const Node& node) {
    const auto* deposit = node.as<ops::Deposit>();
    // A deposit that does not restart follows another in the same place, and keeps its turn.
    if (deposit == nullptr || deposit->form.keep != 0 || !deposit->form.restarts) return false;
    const TensorId value = roots[slot(node.inputs[0])];
    if (!graph[value].in_arena() || readers[slot(value)] != 1) return false;
    graph[value].address = graph[node.outputs[0]].address;
    return true;
  });
}

}  // namespace learner
