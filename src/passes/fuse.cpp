#include "passes/fuse.hpp"

#include <optional>

#include "ops/affine.hpp"
#include "passes/links.hpp"

namespace learner {
namespace {

using ops::Affine;

// A node as the Affine stages that it applies to one of its inputs.
struct Stages {
  std::vector<TensorId> inputs = std::vector<TensorId>(Affine::kInputs, TensorId::none);
  bool rectifies = false;
  float negative_slope = 0;

  // Stages run in the order of Affine's inputs, and the ReLU comes last.
  bool has(std::size_t stage) const {
    return stage == Affine::kInputs ? rectifies : inputs[stage] != TensorId::none;
  }
  bool can_precede(const Stages& next) const {
    bool next_has_begun = false;
    for (std::size_t stage = Affine::kMoments; stage <= Affine::kInputs; ++stage) {
      next_has_begun = next_has_begun || next.has(stage);
      if (next_has_begun && has(stage)) return false;
    }
    return true;
  }
};

std::optional<Stages> stages_of(const Node& node, std::size_t input) {
  Stages stages;
  stages.inputs[Affine::kX] = node.inputs[input];
  if (const auto* affine = node.as<Affine>(); affine != nullptr && input == Affine::kX) {
    return Stages{node.inputs, affine->form.rectifies, affine->form.negative_slope};
  }
  if (const auto* add = node.as<ops::Elementwise<ops::Add>>()) {
    if (!add->formula.is_plain_sum()) return std::nullopt;
    stages.inputs[Affine::kResidual] = node.inputs[1 - input];
    return stages;
  }
  if (const auto* relu = node.as<ops::Elementwise<ops::Relu>>()) {
    if (!(relu->formula.negative_slope >= 0)) return std::nullopt;
    stages.rectifies = true;
    stages.negative_slope = relu->formula.negative_slope;
    return stages;
  }
  return std::nullopt;
}

// The merged node takes the later one's place, where all the operands exist.
bool absorb(Node& earlier, Node& later, std::size_t input) {
  const auto* affine = earlier.as<Affine>();
  const std::optional<Stages> next = stages_of(later, input);
  if (affine == nullptr || !next || !stages_of(earlier, Affine::kX)->can_precede(*next)) {
    return false;
  }
  ops::AffineForm form = affine->form;
  form.rectifies = next->rectifies;
  form.negative_slope = next->negative_slope;
  for (std::size_t stage = Affine::kMoments; stage < Affine::kInputs; ++stage) {
    if (next->has(stage)) earlier.inputs[stage] = next->inputs[stage];
  }
  later = {std::make_shared<Affine>(form),
           earlier.inputs,
           {later.outputs[0], TensorId::none},
           earlier.label};
  earlier.op = nullptr;
  return true;
}

}  // namespace

void fuse_affine_chains(Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<Node*> producers(graph.tensors.size());
  for (Node& node : graph.nodes) {
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      const TensorId link = node.inputs[input];
      if (link == TensorId::none || uses[slot(link)] != 1) continue;
      Node* producer = producers[slot(link)];
      if (producer != nullptr && absorb(*producer, node, input)) break;
    }
    producers[slot(node.outputs.front())] = &node;
  }
  erase_cleared_nodes(graph);
}

}  // namespace learner
