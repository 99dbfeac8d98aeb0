#include "models/onnx/translate.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/text.hpp"

namespace learner::onnx_writer {
namespace {

bool is_reordered(const Tensor& tensor) {
  return tensor.layout == Layout::channels_last && !ChannelSplit(tensor.shape).layouts_agree();
}

// From axis 1 on, the axes move by `places` towards the front, and around.
Shape rotated(Shape axes, std::size_t places) {
  std::rotate(axes.begin() + 1, axes.begin() + 1 + static_cast<std::ptrdiff_t>(places), axes.end());
  return axes;
}

Shape rotation(std::size_t axes, std::size_t places) {
  Shape order(axes);
  std::iota(order.begin(), order.end(), 0);
  return rotated(order, places);
}

Shape stored_shape(const Tensor& tensor) {
  return is_reordered(tensor) ? rotated(tensor.shape, 1) : tensor.shape;
}

void translate_node(Translator& to, const Node& node) {
  for (const auto rules : {translate_gemm, translate_normalisation, translate_pooling,
                           translate_formula, translate_movement}) {
    if (rules(to, node)) return;
  }
  fail("its op {} cannot be exported; --blob ends the net at an earlier blob",
       node.op->traits().name);
}

}  // namespace

Translator::Translator(const NetGraph& net) : graph(net.graph), readers_(graph.tensors.size()) {
  for (const Graph::ParameterUse& use : graph.parameters) parameters_[use.tensor] = use.parameter;
  for (const Graph::Output& output : graph.outputs) ++readers_[slot(output.tensor)];
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](TensorId id) { return is_needed(id); })) continue;
    for (const TensorId output : node->outputs) producers_[output] = &*node;
    for (const TensorId input : node->inputs) {
      if (input != TensorId::none) ++readers_[slot(input)];
    }
  }
}

std::optional<ParameterId> Translator::parameter(TensorId tensor) const {
  const auto found = parameters_.find(tensor);
  return found == parameters_.end() ? std::nullopt : std::optional(found->second);
}

const Node* Translator::producer(TensorId tensor) const {
  const auto found = producers_.find(tensor);
  return found == producers_.end() ? nullptr : found->second;
}

const Value& Translator::value(TensorId tensor) {
  if (const auto found = values_.find(tensor); found != values_.end()) return found->second;
  const Tensor& held = graph[tensor];
  if (const std::optional<ParameterId> id = parameter(tensor)) {
    return values_[tensor] =
               draft.weights(held.shape, [id](const ReadParameter& read) { return read(*id); });
  }
  if (held.address.region != Region::constants)
    fail("it needs a value that cannot be exported; --blob ends the net at an earlier blob");
  std::vector<float> values(held.count());
  std::memcpy(values.data(), &graph.constants[held.address.offset], held.bytes());
  return values_[tensor] = draft.floats(held.shape, values);
}

Value Translator::stored(TensorId tensor, const Shape& shape) {
  const Tensor& held = graph[tensor];
  Value x = value(tensor);
  if (is_reordered(held))
    x = draft.node("Transpose", {x}, {{"perm", rotation(held.shape.size(), 1)}});
  return shape == stored_shape(held) ? x : draft.reshape(x, shape);
}

void Translator::define_stored(TensorId tensor, const Value& value, const Shape& shape) {
  const Tensor& held = graph[tensor];
  const std::size_t axes = held.shape.size();
  Value y = shape == stored_shape(held) ? value : draft.reshape(value, stored_shape(held));
  if (is_reordered(held)) y = draft.node("Transpose", {y}, {{"perm", rotation(axes, axes - 2)}});
  define(tensor, y);
}

Value Translator::along_channels(TensorId vector, std::size_t axes) {
  Shape shape(std::max<std::size_t>(axes, 2) - 1, 1);
  shape.front() = graph[vector].count();
  const std::optional<ParameterId> id = parameter(vector);
  if (!id || is_reordered(graph[vector])) return stored(vector, shape);
  return draft.weights(shape, [id](const ReadParameter& read) { return read(*id); });
}

Draft translate(const NetGraph& net) {
  Translator to(net);
  Draft& draft = to.draft;
  draft.graph.set_name(net.name.empty() ? "net" : composed(net.name));
  std::map<std::string, TensorId> inputs;
  for (const NetGraph::Top& top : net.tops) {
    if (net.layers[top.layer].spec.param.type() != "Input") continue;
    const std::string name = composed(top.name);
    inputs[name] = top.tensor;
    draft.reserve(name);
    draft.add_input(name, top.shape);
    to.define(top.tensor, name);
  }
  for (const Graph::Output& output : net.graph.outputs) draft.reserve(composed(output.name));
  for (const Node& node : net.graph.nodes) {
    if (to.producer(node.outputs.front()) != &node) continue;
    draft.enter_layer(node.label.layer);
    with_context(fmt::format("{}: layer \"{}\"", net.origin.file().string(), node.label.layer),
                 [&] { translate_node(to, node); });
  }
  for (const Graph::Output& output : net.graph.outputs) {
    std::string name = composed(output.name);
    // A layer may work in place on an input, but ONNX gives each name one value.
    if (inputs.contains(name) && inputs[name] != output.tensor) name += "/output";
    draft.add_output(name, to.value(output.tensor), net.graph[output.tensor].shape);
  }
  return std::move(draft);
}

}  // namespace learner::onnx_writer
