#include "compiler/ops/host.hpp"

#include "compiler/ops/layout.hpp"

namespace learner::compiler::ops {

std::vector<TensorId> call_host(Graph& graph, std::size_t layer, std::vector<TensorId> inputs,
                                const std::vector<Shape>& shapes, std::size_t forced_gradients) {
  HostCall::Params params{layer, {}, shapes, forced_gradients};
  for (TensorId& input : inputs) {
    input = to_layout(graph, input, Layout::plain);
    params.inputs.push_back(graph[input].shape);
  }
  std::vector<TensorId> outputs;
  outputs.reserve(shapes.size());
  for (const Shape& shape : shapes) outputs.push_back(graph.add_tensor(shape));
  // Every node has an output.
  graph.emit(HostCall(std::move(params)), std::move(inputs),
             outputs.empty() ? std::vector{graph.add_tensor({})} : outputs);
  return outputs;
}

OpTraits HostCall::traits() const {
  return {.name = params.is_backward ? "HostGradient" : "HostCall",
          .differentiable = !params.is_backward,
          .has_side_effects = true,
          .forced_gradients = params.forced_gradients};
}

void HostCall::differentiate(Backward& backward) const {
  Graph& graph = backward.graph;
  std::vector<TensorId> given;
  given.reserve(params.outputs.size() + 1);
  for (std::size_t i = 0; i < params.outputs.size(); ++i) given.push_back(backward.gradient(i));
  given.push_back(graph.loss_scale);
  std::vector<TensorId> gradients;
  gradients.reserve(params.inputs.size());
  for (std::size_t i = 0; i < params.inputs.size(); ++i)
    gradients.push_back(backward.wants(i) ? graph.add_like(backward.input(i)) : TensorId::none);
  graph.emit(HostCall({params.layer, params.inputs, params.outputs, 0, true}), given, gradients);
  for (std::size_t i = 0; i < gradients.size(); ++i) backward.contribute(i, gradients[i]);
}

}  // namespace learner::compiler::ops
