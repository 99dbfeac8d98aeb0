#include "models/onnx/free_batch.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace learner::onnx_writer {
namespace {

using Values = google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>;

// A first axis that differs gets a name. Axes that are equal in both graphs share it.
void name_free_axes(Values& one, Values& other, std::map<Index, std::string>& names) {
  for (int i = 0; i < std::min(one.size(), other.size()); ++i) {
    auto& axes = *one[i].mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
    auto& others = *other[i].mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
    if (axes.empty() || others.empty() || axes[0].dim_value() == others[0].dim_value()) continue;
    const std::string fresh = names.empty() ? "batch" : fmt::format("rows_{}", names.size());
    const std::string& name = names.emplace(axes[0].dim_value(), fresh).first->second;
    axes[0].set_dim_param(name);
    others[0].set_dim_param(name);
  }
}

// Reshape works out one axis, of -1.
void free_changing_axis(onnx::TensorProto& one, onnx::TensorProto& other) {
  const auto [axis, other_axis] =
      std::ranges::mismatch(*one.mutable_int64_data(), *other.mutable_int64_data());
  if (axis != one.mutable_int64_data()->end() && other_axis != other.mutable_int64_data()->end())
    *axis = *other_axis = -1;
}

}  // namespace

std::optional<Draft> free_batch(Draft one, Draft other) {
  onnx::GraphProto& graph = one.graph;
  std::map<Index, std::string> names;
  name_free_axes(*graph.mutable_input(), *other.graph.mutable_input(), names);
  name_free_axes(*graph.mutable_output(), *other.graph.mutable_output(), names);
  std::set<Value> shapes;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "Reshape") shapes.insert(node.input(1));
  }
  for (int i = 0; i < std::min(graph.initializer_size(), other.graph.initializer_size()); ++i) {
    if (shapes.contains(graph.initializer(i).name()))
      free_changing_axis(*graph.mutable_initializer(i), *other.graph.mutable_initializer(i));
  }
  if (graph.SerializeAsString() != other.graph.SerializeAsString()) return std::nullopt;
  return one;
}

}  // namespace learner::onnx_writer
