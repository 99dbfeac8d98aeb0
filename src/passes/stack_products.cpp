#include "passes/stack_products.hpp"

#include <numeric>
#include <utility>

#include "ops/concat.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "passes/links.hpp"

namespace learner {
namespace {

using Add = ops::Elementwise<ops::Add>;
using ops::MatMul;

bool is_plain_sum(const Node* node) {
  return node != nullptr && node->as<Add>() != nullptr && node->as<Add>()->formula.is_plain_sum();
}

// Its factors have a row for each step of the depth, and are less to keep than its result.
bool is_thin(const MatMul::Form& form) {
  return form.a_transposed && !form.b_transposed &&
         form.depth * (form.rows + form.columns) < form.rows * form.columns;
}

// Takes the products that only `sum` adds up out of the graph, with the sums between them. If any
// of its terms is something else, it takes nothing.
std::vector<Node> take_products(const Node& sum, const Links& links) {
  std::vector<Node> products;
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
    Node* product = links.passed_on_by<MatMul>(term);
    if (product == nullptr || !is_thin(product->as<MatMul>()->form)) return {};
    products.push_back(*product);
    taken.push_back(product);
  }
  for (Node* node : taken) node->op = nullptr;
  return products;
}

// A product reads its factors as they lie in memory, whose layout `ops::concat` might change.
TensorId stack(Graph& graph, const std::vector<Node>& products, std::size_t factor, Index width) {
  std::vector<TensorId> parts;
  Shape counts;
  for (const Node& product : products) {
    parts.push_back(product.inputs[factor]);
    counts.push_back(graph[parts.back()].count());
  }
  const Index total = std::reduce(counts.begin(), counts.end());
  const TensorId stacked = graph.add_tensor({total / width, width});
  graph.emit(ops::Concat(1, counts, total), parts, {stacked});
  return stacked;
}

}  // namespace

void stack_products(Graph& graph) {
  std::vector<std::vector<Node>> products(graph.nodes.size());  // At the position of their sum.
  const Links links(graph);
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    if (is_plain_sum(&graph.nodes[i])) products[i] = take_products(graph.nodes[i], links);
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const std::vector<Node>& terms = products[i];
    if (terms.empty()) {
      if (nodes[i].op != nullptr) graph.nodes.push_back(std::move(nodes[i]));
      continue;
    }
    graph.label = nodes[i].label;
    MatMul::Form form = terms.front().as<MatMul>()->form;
    const TensorId a = stack(graph, terms, 0, form.rows);
    const TensorId b = stack(graph, terms, 1, form.columns);
    form.depth = graph[a].shape[0];
    graph.emit(MatMul(form), {a, b}, nodes[i].outputs);
  }
}

}  // namespace learner
