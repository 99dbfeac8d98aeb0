#include "passes/fuse_loss.hpp"

#include "ops/softmax_loss.hpp"

namespace learner {

void fuse_softmax_losses(Graph& graph) {
  using ops::CrossEntropy;
  const std::vector<int> uses = graph.use_counts();
  for (Node& node : graph.nodes) {
    const auto* loss = node.as<CrossEntropy>();
    if (loss == nullptr || uses[slot(node.inputs[CrossEntropy::kProbabilities])] != 1) continue;
    node.inputs = {node.inputs[CrossEntropy::kScores], node.inputs[CrossEntropy::kLabels],
                   node.inputs[CrossEntropy::kDivisor]};
    constexpr Index kFloatsInRow = sizeof(ops::SoftmaxRow) / sizeof(float);
    node.outputs.push_back(graph.add_tensor({loss->rule.rows, kFloatsInRow}));
    node.op = std::make_shared<ops::SoftmaxLoss>(loss->rule, loss->smoothing);
  }
}

}  // namespace learner
