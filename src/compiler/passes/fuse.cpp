#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/ops/affine.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/layer_norm.hpp"
#include "compiler/ops/recurrent.hpp"
#include "compiler/ops/repeat.hpp"
#include "compiler/ops/softmax.hpp"
#include "compiler/passes/links.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

using ops::Affine;

// A node as the Affine stages that it applies to one of its inputs.
struct Stages {
  std::vector<TensorId> inputs = std::vector<TensorId>(Affine::kInputs, TensorId::none);
  bool rectifies = false;
  float negative_slope = 0;
  std::optional<ops::UnaryOp> activation = {};

  // Stages run in the order of Affine's inputs, and the ReLU or other activation comes last.
  bool has(std::size_t stage) const {
    return stage == Affine::kInputs ? rectifies || activation : inputs[stage] != TensorId::none;
  }
  bool can_precede(const Stages& next) const {
    if (next.activation && has(Affine::kResidual)) return false;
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
    return Stages{node.inputs, affine->params.rectifies, affine->params.negative_slope,
                  affine->activation};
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
  const auto* unary = node.as<ops::Elementwise<ops::UnaryOp>>();
  if (unary == nullptr || !unary->formula.is_activation()) return std::nullopt;
  stages.activation = unary->formula;
  return stages;
}

bool is_reshape(const Node& node) {
  const OpTraits traits = node.op->traits();
  return traits.is_view && traits.differentiable;
}

// The merged node takes the later one's place, where all the operands exist.
bool absorb(const Graph& graph, Node& earlier, Node& later, std::size_t input) {
  const auto* affine = earlier.as<Affine>();
  const std::optional<Stages> next = stages_of(later, input);
  if (affine == nullptr || !next || !stages_of(earlier, Affine::kX)->can_precede(*next)) {
    return false;
  }
  ops::AffineParams params = affine->params;
  params.rectifies = next->rectifies;
  params.negative_slope = next->negative_slope;
  for (std::size_t stage = Affine::kMoments; stage < Affine::kInputs; ++stage) {
    if (next->has(stage)) earlier.inputs[stage] = next->inputs[stage];
  }
  later = {std::make_shared<Affine>(params, next->activation),
           earlier.inputs,
           {later.outputs[0], TensorId::none},
           merged_label(graph, earlier, later)};
  earlier.op = nullptr;
  return true;
}

using Add = ops::Elementwise<ops::Add>;

// The sum becomes the op that made one of its terms, which is then never stored.
template <class Kind>
bool become_addend(Node& sum, const Links& links) {
  for (const std::size_t term : {1, 0}) {
    TensorId made = sum.inputs[term];
    Node* view = links.passed_on_by<Op>(made);
    if (view != nullptr && view->op->traits().is_view) made = view->inputs[0];
    Node* maker = links.passed_on_by<Kind>(made);
    if (maker == nullptr || maker->inputs[Kind::kAddend] != TensorId::none) continue;
    maker->inputs[Kind::kAddend] = sum.inputs[1 - term];
    sum.inputs = maker->inputs;
    sum.op = std::exchange(maker->op, nullptr);
    view->op = nullptr;
    return true;
  }
  return false;
}

// If the node's input `first` is a sum, the node takes its two terms instead.
void absorb_sum(Node& node, std::size_t first, std::size_t second, const Links& links) {
  Node* sum = links.passed_on_by<Add>(node.inputs[first]);
  if (sum == nullptr || !sum->as<Add>()->formula.is_plain_sum()) return;
  node.inputs[first] = sum->inputs[0];
  node.inputs[second] = sum->inputs[1];
  sum->op = nullptr;
}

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
      second_pass.as<AffineGradient>()->params != sums.as<AffineSums>()->params) {
    return;
  }
  second_pass.inputs[AffineGradient::kG] = sums.inputs[AffineSums::kDy];
  second_pass.inputs[AffineGradient::kSigns] = sums.inputs[AffineSums::kSigns];
  sums.outputs[AffineSums::kG] = TensorId::none;
}

bool takes_stride(const Links::Use& use, std::vector<std::size_t> OperandSet::*side, Index width) {
  if (use.node == nullptr || use.node->op == nullptr) return false;
  const OpTraits traits = use.node->op->traits();
  return traits.row_length == width && std::ranges::count(traits.strided.*side, use.position) > 0;
}

Index readers_without_stride(TensorId part, Index width, const Links& links) {
  return std::ranges::count_if(links.readers(part), [&](const Links::Use& use) {
    return !takes_stride(use, &OperandSet::inputs, width);
  });
}

void place_parts(Graph& graph, Node& node, const Links& links) {
  const ops::Concat& concat = *node.as<ops::Concat>();
  if (!graph[node.outputs[0]].in_arena()) return;
  Index first = 0;
  for (std::size_t i = 0; i < concat.widths.size(); first += concat.widths[i++]) {
    const TensorId part = node.inputs[i];
    if (!graph[part].in_arena() || links.is_given_out(part) ||
        !takes_stride(links.writer(part), &OperandSet::outputs, concat.widths[i]) ||
        readers_without_stride(part, concat.widths[i], links) != 1) {
      continue;
    }
    graph[part].within = {node.outputs[0], first, concat.total_width};
    node.inputs[i] = TensorId::none;
  }
  if (std::ranges::count(node.inputs, TensorId::none) == std::ssize(node.inputs)) node.op = nullptr;
}

void place_slices(Graph& graph, Node& node, TensorId whole, const Links& links) {
  const ops::Split& split = *node.as<ops::Split>();
  if (!graph[whole].in_arena()) return;
  Index first = 0;
  for (std::size_t i = 0; i < split.widths.size(); first += split.widths[i++]) {
    const TensorId part = node.outputs[i];
    if (part == TensorId::none || !graph[part].in_arena() ||
        readers_without_stride(part, split.widths[i], links) > 0) {
      continue;
    }
    graph[part].within = {whole, first, split.total_width};
    node.outputs[i] = TensorId::none;
  }
  if (std::ranges::count(node.outputs, TensorId::none) == std::ssize(node.outputs))
    node.op = nullptr;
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
      // An elementwise op does not mind another shape, as after an InnerProduct on tokens.
      Node* view = nullptr;
      if (producer != nullptr && is_reshape(*producer) && node.as<Affine>() == nullptr &&
          uses[slot(producer->inputs[0])] == 1)
        view = std::exchange(producer, producers[slot(producer->inputs[0])]);
      if (producer == nullptr || !absorb(graph, *producer, node, input)) continue;
      if (view != nullptr) view->op = nullptr;
      break;
    }
    producers[slot(node.outputs.front())] = &node;
  }
  erase_cleared_nodes(graph);
}

void fuse_softmax_losses(Graph& graph) {
  using ops::CrossEntropy;
  const std::vector<int> uses = graph.use_counts();
  for (Node& node : graph.nodes) {
    const auto* loss = node.as<CrossEntropy>();
    if (loss == nullptr || uses[slot(node.inputs[CrossEntropy::kProbabilities])] != 1) continue;
    node.inputs = {node.inputs[CrossEntropy::kScores], node.inputs[CrossEntropy::kLabels],
                   node.inputs[CrossEntropy::kDivisor], node.inputs[CrossEntropy::kWeights]};
    constexpr Index kFloatsInRow = sizeof(ops::SoftmaxRow) / sizeof(float);
    node.outputs.push_back(graph.add_tensor({loss->rule.rows, kFloatsInRow}));
    node.op = std::make_shared<ops::SoftmaxLoss>(loss->rule, loss->smoothing);
  }
}

void fuse_gradient_sums(Graph& graph) {
  const Links links(graph);
  for (Node& node : graph.nodes) {
    if (const auto* sum = node.as<Add>();
        sum != nullptr && sum->formula.is_plain_sum() && !become_addend<ops::Repeat>(node, links))
      become_addend<ops::LayerNormGradient>(node, links);
    if (node.as<AffineSums>() != nullptr)
      absorb_sum(node, AffineSums::kDy, AffineSums::kMoreDy, links);
    using Cell = ops::LstmCellGradient;
    if (node.as<Cell>() != nullptr) absorb_sum(node, Cell::kDHidden, Cell::kMoreDHidden, links);
  }
  erase_cleared_nodes(graph);
}

void store_relu_signs(Graph& graph) {
  const Links links(graph);
  for (Node& node : graph.nodes) {
    const auto* sums = node.as<AffineSums>();
    if (sums == nullptr || sums->params.channels % ops::kSignsInByte != 0) continue;
    Node* forward = links.written_by<ops::Affine>(node.inputs[AffineSums::kY]);
    if (forward == nullptr) continue;
    node.inputs[AffineSums::kY] = TensorId::none;
    node.inputs[AffineSums::kSigns] = forward->outputs[ops::Affine::kSigns] =
        graph.add_tensor({sums->params.rows, sums->params.channels / ops::kSignsInByte},
                         Layout::plain, ElementType::u8);
    skip_rectified_gradient(node, links);
  }
}

void join_in_place(Graph& graph) {
  const Links links(graph);
  const std::vector<TensorId> roots = graph.view_roots();
  for (Node& node : graph.nodes) {
    if (node.as<ops::Concat>() != nullptr) {
      place_parts(graph, node, links);
    } else if (node.as<ops::Split>() != nullptr && node.label.backward) {
      place_slices(graph, node, roots[slot(node.inputs[0])], links);
    }
  }
  erase_cleared_nodes(graph);
}

}  // namespace learner::compiler
