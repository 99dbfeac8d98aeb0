#include "passes/fuse_gradients.hpp"

#include "ops/affine.hpp"
#include "passes/links.hpp"

namespace learner {
namespace {

using ops::AffineGradient;
using ops::AffineSums;

void skip_rectified_gradient(Node& sums, const Links& links) {
  const TensorId g = sums.outputs[AffineSums::kG];
  if (g == TensorId::none || sums.inputs[AffineSums::kMoreDy] != TensorId::none ||
      links.readers(g).size() != 1) {
    return;
  }
  Node& second_pass = *links.readers(g).front().node;
  if (second_pass.as<AffineGradient>() == nullptr ||
      second_pass.inputs[AffineGradient::kSigns] != TensorId::none ||
      second_pass.as<AffineGradient>()->form != sums.as<AffineSums>()->form) {
    return;
  }
  second_pass.inputs[AffineGradient::kG] = sums.inputs[AffineSums::kDy];
  second_pass.inputs[AffineGradient::kSigns] = sums.inputs[AffineSums::kSigns];
  sums.outputs[AffineSums::kG] = TensorId::none;
}

}  // namespace

void fuse_gradient_sums(Graph& graph) {
  using Add = ops::Elementwise<ops::Add>;
  const Links links(graph);
  for (Node& node : graph.nodes) {
    if (node.as<AffineSums>() == nullptr) continue;
    Node* sum = links.passed_on_by<Add>(node.inputs[AffineSums::kDy]);
    if (sum == nullptr || !sum->as<Add>()->formula.is_plain_sum()) continue;
    node.inputs[AffineSums::kDy] = sum->inputs[0];
    node.inputs[AffineSums::kMoreDy] = sum->inputs[1];
    sum->op = nullptr;
  }
  erase_cleared_nodes(graph);
}

void store_relu_signs(Graph& graph) {
  const Links links(graph);
  for (Node& node : graph.nodes) {
    const auto* sums = node.as<AffineSums>();
    if (sums == nullptr || sums->form.channels % ops::kSignsInByte != 0) continue;
    Node* forward = links.written_by<ops::Affine>(node.inputs[AffineSums::kY]);
    if (forward == nullptr) continue;
    node.inputs[AffineSums::kY] = TensorId::none;
    node.inputs[AffineSums::kSigns] = forward->outputs[ops::Affine::kSigns] = graph.add_tensor(
        {sums->form.rows, sums->form.channels / ops::kSignsInByte}, Layout::plain, ElementType::u8);
    skip_rectified_gradient(node, links);
  }
}

}  // namespace learner
