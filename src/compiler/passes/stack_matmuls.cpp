#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/ops/concat.hpp"
#include "compiler/ops/convolution.hpp"
#include "compiler/ops/elementwise.hpp"
#include "compiler/passes/links.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

using Add = ops::Elementwise<ops::Add>;
using ops::MatMul;

bool is_plain_sum(const Node* node) {
  return node != nullptr && node->as<Add>() != nullptr && node->as<Add>()->formula.is_plain_sum();
}

// Its operands have a row for each step of the depth.
bool can_stack(const MatMul::Params& params) {
  return params.a_transposed && !params.b_transposed && params.matrices == 1;
}

// The operands of all terms must be kept until the last. That pays if they take less memory than a
// result, or if it saves many launches.
bool is_worth_stacking(const std::vector<Node>& matmuls) {
  constexpr std::size_t kManyTerms = 8;
  return matmuls.size() >= kManyTerms || std::ranges::all_of(matmuls, [](const Node& node) {
           const MatMul::Params& params = node.as<MatMul>()->params;
           return params.depth * (params.rows + params.columns) < params.rows * params.columns;
         });
}

// Removes from the graph the matmuls that only `sum` adds up, and the sums between them. If any
// term is not a matmul, it removes nothing.
std::vector<Node> take_matmuls(const Node& sum, const Links& links) {
  std::vector<Node> matmuls;
  std::vector<Node*> taken;
  std::vector<TensorId> terms(sum.inputs.rbegin(), sum.inputs.rend());
  while (!terms.empty()) {
    const TensorId term = terms.back();
    terms.pop_back();
    if (Node* inner = links.passed_on_by<Add>(term); is_plain_sum(inner)) {
      terms.insert(terms.end(), inner->inputs.rbegin(), inner->inputs.rend());
      taken.push_back(inner);
      continue;
    }
    Node* matmul = links.passed_on_by<MatMul>(term);
    if (matmul == nullptr || !can_stack(matmul->as<MatMul>()->params)) return {};
    matmuls.push_back(*matmul);
    taken.push_back(matmul);
  }
  if (!is_worth_stacking(matmuls)) return {};
  for (Node* node : taken) node->op = nullptr;
  return matmuls;
}

// A matmul reads its operands in their memory order, which `ops::concat` might change.
TensorId stack(Graph& graph, const std::vector<Node>& matmuls, std::size_t operand, Index width) {
  std::vector<TensorId> parts;
  Shape counts;
  for (const Node& matmul : matmuls) {
    parts.push_back(matmul.inputs[operand]);
    counts.push_back(graph[parts.back()].count());
  }
  const Index total = std::reduce(counts.begin(), counts.end());
  const TensorId stacked = graph.add_tensor({total / width, width});
  graph.emit(ops::Concat(1, counts, total), parts, {stacked});
  return stacked;
}

}  // namespace

void stack_matmuls(Graph& graph) {
  std::vector<std::vector<Node>> matmuls(graph.nodes.size());  // At the position of their sum.
  const Links links(graph);
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    if (is_plain_sum(&graph.nodes[i])) matmuls[i] = take_matmuls(graph.nodes[i], links);
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const std::vector<Node>& terms = matmuls[i];
    if (terms.empty()) {
      if (nodes[i].op != nullptr) graph.nodes.push_back(std::move(nodes[i]));
      continue;
    }
    graph.label = nodes[i].label;
    MatMul::Params params = terms.front().as<MatMul>()->params;
    const TensorId a = stack(graph, terms, 0, params.rows);
    const TensorId b = stack(graph, terms, 1, params.columns);
    params.depth = graph[a].shape[0];
    graph.emit(MatMul(params), {a, b}, nodes[i].outputs);
  }
}

}  // namespace learner::compiler
