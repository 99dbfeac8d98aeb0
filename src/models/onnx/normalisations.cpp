#include <numeric>

#include "compiler/ops/affine.hpp"
#include "compiler/ops/convolution.hpp"
#include "compiler/ops/layer_norm.hpp"
#include "compiler/ops/lrn.hpp"
#include "compiler/ops/softmax.hpp"
#include "compiler/ops/statistics.hpp"
#include "models/onnx/translate.hpp"

namespace learner::models::onnx {

using compiler::Node;
using compiler::TensorId;

namespace {

using ops::Affine;

// Caffe stores sums, and their weight. BN stores the averages themselves.
Value stored_average(Translator& to, const Node& statistics, std::size_t input) {
  const compiler::ParameterId sum = to.parameter(statistics.inputs[input]).value();
  const std::optional<compiler::ParameterId> weight = to.parameter(statistics.inputs[2]);
  return to.draft.weights({to.graph[statistics.inputs[input]].count()},
                          [=](const ReadParameter& read) {
                            const float total = weight ? read(*weight).front() : 1;
                            std::vector<float> values = read(sum);
                            for (float& value : values) value *= total == 0 ? 0 : 1 / total;
                            return values;
                          });
}

Value by_stored_statistics(Translator& to, const Value& x, const Node& statistics) {
  const ops::StoredStatistics& op = *statistics.as<ops::StoredStatistics>();
  const auto filled = [&](float value) {
    return to.draft.floats({op.channels}, std::vector<float>(op.channels, value));
  };
  return to.draft.node("BatchNormalization",
                       {x, filled(1), filled(0), stored_average(to, statistics, 0),
                        stored_average(to, statistics, 1)},
                       {{"epsilon", op.epsilon}});
}

// In the form in which runtimes recognise a layer norm.
Value normalised_over(Draft& draft, const Value& x, const Shape& axes, float epsilon) {
  const auto mean = [&](const Value& of) {
    return draft.node("ReduceMean", {of}, {{"axes", axes}});
  };
  const Value centred = draft.node("Sub", {x, mean(x)});
  const Value variance = mean(draft.node("Pow", {centred, draft.scalar(2)}));
  return draft.node(
      "Div", {centred, draft.node("Sqrt", {draft.node("Add", {variance, draft.scalar(epsilon)})})});
}

Value by_own_statistics(Draft& draft, const Value& x, std::size_t axes, float epsilon) {
  Shape others(axes - 1);
  std::iota(others.begin(), others.end(), 1);
  others.front() = 0;
  return normalised_over(draft, x, others, epsilon);
}

void layer_norm(Translator& to, const Node& node, const ops::LayerNorm& op) {
  const Shape matrix{op.rows, op.channels};
  Value y = normalised_over(to.draft, to.stored(node.inputs[0], matrix), {-1}, op.epsilon);
  for (const auto& [input, type] :
       {std::pair(ops::LayerNorm::kScale, "Mul"), std::pair(ops::LayerNorm::kShift, "Add")}) {
    if (node.inputs[input] != TensorId::none)
      y = to.draft.node(type, {y, to.along_channels(node.inputs[input], 2)});
  }
  to.define_stored(node.outputs[0], y, matrix);
}

// A bias that follows a matmul or a convolution is that node's third input.
bool join_bias(Translator& to, const Node& node) {
  const TensorId x = node.inputs[Affine::kX];
  const TensorId shift = node.inputs[Affine::kShift];
  const Node* gemm = to.producer(x);
  const bool follows_gemm =
      gemm != nullptr && (gemm->as<ops::Convolution>() != nullptr ||
                          (gemm->as<ops::MatMul>() != nullptr && to.graph[x].shape.size() == 2));
  if (!follows_gemm || to.readers(x) > 1 || !to.parameter(shift) ||
      to.graph[shift].shape.size() != 1 || node.inputs[Affine::kMoments] != TensorId::none ||
      node.inputs[Affine::kScale] != TensorId::none)
    return false;
  for (onnx::NodeProto& written : *to.draft.graph.mutable_node()) {
    if (written.output(0) == to.value(x)) written.add_input(to.value(shift));
  }
  to.define(node.outputs[0], to.value(x));
  return true;
}

void affine(Translator& to, const Node& node) {
  if (join_bias(to, node)) return;
  const std::size_t axes = to.graph[node.outputs[0]].shape.size();
  Value y = to.value(node.inputs[Affine::kX]);
  if (const TensorId moments = node.inputs[Affine::kMoments]; moments != TensorId::none) {
    const Node& statistics = *to.producer(moments);
    const auto* own = statistics.as<ops::BatchStatistics>();
    y = own != nullptr ? by_own_statistics(to.draft, y, axes, own->epsilon)
                       : by_stored_statistics(to, y, statistics);
  }
  for (const auto& [input, type] :
       {std::pair(Affine::kScale, "Mul"), std::pair(Affine::kShift, "Add")}) {
    if (node.inputs[input] != TensorId::none)
      y = to.draft.node(type, {y, to.along_channels(node.inputs[input], axes)});
  }
  to.define(node.outputs[0], y);
}

}  // namespace

bool translate_normalisation(Translator& to, const Node& node) {
  if (node.as<Affine>() != nullptr) {
    affine(to, node);
  } else if (const auto* norm = node.as<ops::LayerNorm>()) {
    layer_norm(to, node, *norm);
  } else if (node.as<ops::Softmax>() != nullptr) {
    to.define(node.outputs[0],
              to.draft.node("Softmax", {to.value(node.inputs[0])}, {{"axis", Index{1}}}));
  } else if (const auto* lrn = node.as<ops::Lrn>()) {
    to.define(node.outputs[0], to.draft.node("LRN", {to.value(node.inputs[0])},
                                             {{"size", Index{lrn->params.size}},
                                              {"alpha", lrn->params.alpha},
                                              {"beta", lrn->params.beta},
                                              {"bias", lrn->params.k}}));
  } else {
    // The Affine that reads statistics writes them out too.
    return node.as<ops::StoredStatistics>() != nullptr ||
           node.as<ops::BatchStatistics>() != nullptr;
  }
  return true;
}

}  // namespace learner::models::onnx
