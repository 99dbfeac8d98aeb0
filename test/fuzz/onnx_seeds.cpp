#include <onnx.pb.h>

#include <map>
#include <set>

#include "base/text.hpp"
#include "fuzz/targets.hpp"

namespace learner::fuzz {
namespace {

// An input "@" is first the model's input and then a constant, so the op is translated and folded.
struct SeedOp {
  const char* type;
  const char* inputs;
  std::map<std::string, Shape> attributes = {};
};

const std::vector<SeedOp> kSeedOps{
    {"Conv", "x w b", {{"pads", {0, 1, 1, 1}}, {"strides", {2, 1}}}},
    {"ConvTranspose", "x w", {{"dilations", {1, 2}}}},
    {"MaxPool", "x", {{"kernel_shape", {2, 1}}}},
    {"AveragePool", "x", {{"kernel_shape", {2, 2}}, {"pads", {1, 1, 1, 1}}}},
    {"Resize", "x b b sizes"},
    {"MatMul", "@ matrix"},
    {"Attention", "x x x"},
    {"BatchNormalization", "@ b b b b"},
    {"InstanceNormalization", "@ b b"},
    {"LayerNormalization", "@ b"},
    {"LogSoftmax", "@"},
    {"ReduceL2", "@ pair"},
    {"ReduceMax", "@ pair"},
    {"Reshape", "@ pair"},
    {"Unsqueeze", "@ pair"},
    {"Transpose", "@", {{"perm", {0, 3, 1, 2}}}},
    {"Slice", "@", {{"starts", {0, 1}}, {"ends", {5, 2}}}},
    {"Gather", "@ pair", {{"axis", {2}}}},
    {"Split", "@"},
    {"Concat", "@ w"},
    {"Pad", "@", {{"pads", {0, 0, 1, 0, 0, 0, -1, 2}}}},
    {"Tile", "@ sizes"},
    {"Expand", "@ sizes"},
    {"Div", "@ w"},
    {"Where", "b @ w"},
    {"CumSum", "w one"},
    {"Shape", "@"},
    {"Gelu", "@"}};

void add_constant(onnx::GraphProto& graph, const std::string& name) {
  static const std::map<std::string, Shape> shapes{
      {"w", {2, 2, 2, 2}}, {"matrix", {2, 1}}, {"b", {2}}};
  static const std::map<std::string, Shape> lists{
      {"one", {1}}, {"pair", {1, -1}}, {"sizes", {1, 1, 2, 2}}};
  onnx::TensorProto& tensor = *graph.add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(lists.contains(name) ? onnx::TensorProto::INT64 : onnx::TensorProto::FLOAT);
  if (lists.contains(name)) {
    tensor.add_dims(std::ssize(lists.at(name)));
    return tensor.mutable_int64_data()->Assign(lists.at(name).begin(), lists.at(name).end());
  }
  tensor.mutable_dims()->Assign(shapes.at(name).begin(), shapes.at(name).end());
  tensor.set_raw_data(std::string(sizeof(float) * element_count(shapes.at(name)), '?'));
}

onnx::NodeProto& add_node(onnx::GraphProto& graph, const char* type,
                          const std::vector<std::string>& inputs, const char* output) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(type);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(output);
  return node;
}

std::string model_with(const SeedOp& op, const std::string& first) {
  onnx::ModelProto model;
  model.add_opset_import()->set_version(18);
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.add_input()->set_name("x");
  onnx::TypeProto::Tensor& type = *graph.mutable_input(0)->mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::TensorProto::FLOAT);
  for (const Index size : {1, 2, 2, 2}) type.mutable_shape()->add_dim()->set_dim_value(size);
  std::vector<std::string> inputs = split(op.inputs, ' ');
  std::ranges::replace(inputs, "@", first);
  for (const std::string& name : std::set(inputs.begin(), inputs.end())) {
    if (name != "x") add_constant(graph, name);
  }
  onnx::NodeProto& node = add_node(graph, op.type, inputs, "r");
  for (const auto& [name, values] : op.attributes) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_i(values.front());
    attribute.mutable_ints()->Assign(values.begin(), values.end());
  }
  add_node(graph, "Identity", {"r"}, "y");
  graph.add_output()->set_name("y");
  return model.SerializeAsString();
}

}  // namespace

std::vector<std::string> onnx_seeds() {
  std::set<std::string> seeds;
  for (const SeedOp& op : kSeedOps) {
    seeds.insert({model_with(op, "x"), model_with(op, "w")});
  }
  return {seeds.begin(), seeds.end()};
}

}  // namespace learner::fuzz
