#include <glog/logging.h>

#include <algorithm>
#include <array>

#include "compiler/graph/graph.hpp"
#include "compiler/ops/elementwise.hpp"
#include "compiler/passes/passes.hpp"

namespace learner::compiler {
namespace {

// For each forward tensor.
struct Gradients {
  std::vector<bool> wanted;
  std::vector<TensorId> sums;
};

class NodeBackward : public Backward {
 public:
  NodeBackward(Graph& graph, const Node& node, Gradients& gradients)
      : Backward(graph, node), gradients_(gradients) {}

  TensorId gradient(std::size_t index) const override {
    return gradients_.sums[slot(output(index))];
  }

  bool wants(std::size_t index) const override {
    return input(index) != TensorId::none && gradients_.wanted[slot(input(index))];
  }

  void contribute(std::size_t index, TensorId part) override {
    if (!wants(index)) return;
    const Tensor& tensor = graph[input(index)];
    CHECK(graph[part].shape == tensor.shape && graph[part].layout == tensor.layout);
    TensorId& sum = gradients_.sums[slot(input(index))];
    sum = sum == TensorId::none ? part : ops::add(graph, sum, part);
  }

 private:
  Gradients& gradients_;
};

std::vector<bool> depending_on(const Graph& graph, const std::vector<TensorId>& variables) {
  std::vector<bool> depends(graph.tensors.size());
  for (const TensorId variable : variables) depends[slot(variable)] = true;
  const auto does_depend = [&](TensorId id) { return id != TensorId::none && depends[slot(id)]; };
  for (const Node& node : graph.nodes) {
    for (std::size_t i = 0; i < node.op->traits().forced_gradients; ++i)
      depends[slot(node.inputs[i])] = true;
    if (!node.op->traits().differentiable || std::ranges::none_of(node.inputs, does_depend))
      continue;
    for (const TensorId output : node.outputs) {
      if (output != TensorId::none) depends[slot(output)] = true;
    }
  }
  return depends;
}

// For each node, the variables that it is the first to read. The last entry holds those of no node.
std::vector<std::vector<std::size_t>> by_first_reader(const Graph& graph,
                                                      const std::vector<TensorId>& variables) {
  std::vector<std::size_t> first_reader(graph.tensors.size(), graph.nodes.size());
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    for (const TensorId input : graph.nodes[i].inputs) {
      if (input != TensorId::none) first_reader[slot(input)] = i;
    }
  }
  std::vector<std::vector<std::size_t>> groups(graph.nodes.size() + 1);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    groups[first_reader[slot(variables[i])]].push_back(i);
  }
  return groups;
}

}  // namespace

void differentiate(Graph& graph, const std::vector<TensorId>& variables, const GradientReady& ready,
                   const std::vector<TensorId>& watched, const GradientReady& seen) {
  if (graph.objective == TensorId::none) return;
  const std::vector<Node> forward = graph.nodes;
  const auto completed_by = by_first_reader(graph, variables);
  const auto shown_by = by_first_reader(graph, watched);
  Gradients gradients{depending_on(graph, variables),
                      std::vector<TensorId>(graph.tensors.size(), TensorId::none)};
  if (!gradients.wanted[slot(graph.objective)]) return;
  gradients.sums[slot(graph.objective)] = graph.loss_scale != TensorId::none
                                              ? graph.loss_scale
                                              : graph.add_constant({}, std::array{1.0F});

  const auto has_gradient = [&](TensorId id) {
    return id != TensorId::none && gradients.sums[slot(id)] != TensorId::none;
  };
  const auto announce = [&](std::size_t position) {
    for (const std::size_t i : completed_by[position]) {
      if (has_gradient(variables[i])) ready(i, gradients.sums[slot(variables[i])]);
    }
    for (const std::size_t i : shown_by[position]) {
      if (has_gradient(watched[i])) seen(i, gradients.sums[slot(watched[i])]);
    }
  };
  announce(forward.size());
  for (std::size_t position = forward.size(); position-- > 0;) {
    const Node& node = forward[position];
    graph.label = {node.label.layer, true};
    if (node.op->traits().forced_gradients > 0 || std::ranges::any_of(node.outputs, has_gradient)) {
      NodeBackward backward(graph, node, gradients);
      node.op->differentiate(backward);
    }
    announce(position);
  }
}

}  // namespace learner::compiler
