#include "models/onnx/draft.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace learner::models::onnx {
namespace {

void describe_value(onnx::ValueInfoProto& info, const std::string& name, const Axes& axes) {
  info.set_name(name);
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::TensorProto::FLOAT);
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const auto& axis : axes) {
    if (const auto* size = std::get_if<Index>(&axis)) {
      shape.add_dim()->set_dim_value(*size);
    } else {
      shape.add_dim()->set_dim_param(std::get<std::string>(axis));
    }
  }
}

void set(onnx::AttributeProto& proto, const Attribute& attribute) {
  proto.set_name(attribute.name);
  if (const auto* integer = std::get_if<Index>(&attribute.value)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* number = std::get_if<float>(&attribute.value)) {
    proto.set_type(onnx::AttributeProto::FLOAT);
    proto.set_f(*number);
  } else {
    proto.set_type(onnx::AttributeProto::INTS);
    for (const Index entry : std::get<Shape>(attribute.value)) proto.add_ints(entry);
  }
}

void set_floats(onnx::TensorProto& tensor, std::span<const float> values) {
  tensor.set_raw_data(
      std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes()));
}

}  // namespace

void Draft::add_input(const std::string& name, const Axes& axes) {
  describe_value(*graph.add_input(), name, axes);
}

void Draft::add_output(const std::string& name, const Value& value, const Axes& axes) {
  describe_value(*graph.add_output(), name, axes);
  if (value == name) return;
  node("Identity", {value});
  graph.mutable_node()->rbegin()->set_output(0, name);
}

void Draft::enter_layer(const std::string& name) { layer_ = composed(name); }

Value Draft::new_name(const std::string& suffix) {
  Value name = fmt::format("{}/{}", layer_, suffix);
  while (!names_.insert(name).second)
    name = fmt::format("{}/{}_{}", layer_, suffix, name.size() + names_.size());
  return name;
}

Value Draft::node(const char* type, const std::vector<Value>& inputs,
                  const std::vector<Attribute>& attributes) {
  return node_with_outputs(type, inputs, attributes, 1).front();
}

std::vector<Value> Draft::node_with_outputs(const char* type, const std::vector<Value>& inputs,
                                            const std::vector<Attribute>& attributes,
                                            std::size_t count) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(type);
  for (const Value& input : inputs) node.add_input(input);
  for (const Attribute& attribute : attributes) set(*node.add_attribute(), attribute);
  for (std::size_t i = 0; i < count; ++i) node.add_output(new_name(type));
  node.set_name(node.output(0));
  return {node.output().begin(), node.output().end()};
}

onnx::TensorProto& Draft::add_initializer(const Shape& shape, onnx::TensorProto::DataType type) {
  onnx::TensorProto& tensor = *graph.add_initializer();
  tensor.set_name(new_name("constant"));
  tensor.set_data_type(type);
  for (const Index length : shape) tensor.add_dims(length);
  return tensor;
}

Value Draft::floats(const Shape& shape, std::span<const float> values) {
  onnx::TensorProto& tensor = add_initializer(shape, onnx::TensorProto::FLOAT);
  set_floats(tensor, values);
  return tensor.name();
}

Value Draft::integers(const Shape& values) {
  onnx::TensorProto& tensor = add_initializer({std::ssize(values)}, onnx::TensorProto::INT64);
  for (const Index value : values) tensor.add_int64_data(value);
  return tensor.name();
}

Value Draft::weights(const Shape& shape, MakeWeights make) {
  unmade_.emplace_back(graph.initializer_size(), std::move(make));
  return add_initializer(shape, onnx::TensorProto::FLOAT).name();
}

onnx::GraphProto Draft::with_weights(const ReadParameter& read) && {
  for (const auto& [index, make] : unmade_)
    set_floats(*graph.mutable_initializer(index), make(read));
  return std::move(graph);
}

}  // namespace learner::models::onnx
