#include <cfloat>
#include <numeric>

#include "compiler/ops/convolution.hpp"
#include "compiler/ops/pooling.hpp"
#include "compiler/ops/roi_pooling.hpp"
#include "models/onnx/translate.hpp"

namespace learner::models::onnx {
namespace {

// Runtimes do not all round an output's size up as Caffe does, so explicit padding is used instead.

// How far the last window reaches beyond the image.
Index end_pad(const ops::PoolingAxis& axis) {
  return std::max(axis.start(axis.output - 1) + axis.kernel - axis.input, 0);
}

std::vector<Attribute> window(const ops::PoolingGeometry& g, const Shape& pads) {
  return {{"kernel_shape", Shape{g.h.kernel, g.w.kernel}},
          {"strides", Shape{g.h.stride, g.w.stride}},
          {"pads", pads}};
}

Value pool_padded(Draft& draft, const char* type, const Value& x, const ops::PoolingGeometry& g,
                  float padding) {
  const Value pads = draft.integers({0, 0, g.h.pad, g.w.pad, 0, 0, end_pad(g.h), end_pad(g.w)});
  return draft.node(type, {draft.node("Pad", {x, pads, draft.scalar(padding)})},
                    window(g, {0, 0, 0, 0}));
}

Value max_pool(Draft& draft, const Value& x, const ops::PoolingGeometry& g) {
  if (end_pad(g.h) >= g.h.kernel || end_pad(g.w) >= g.w.kernel)
    return pool_padded(draft, "MaxPool", x, g, -FLT_MAX);
  return draft.node("MaxPool", {x}, window(g, {g.h.pad, g.w.pad, end_pad(g.h), end_pad(g.w)}));
}

Value average_pool(Draft& draft, const Value& x, const ops::PoolingGeometry& g) {
  if (end_pad(g.h) <= g.h.pad && end_pad(g.w) <= g.w.pad) {
    std::vector<Attribute> attributes = window(g, {g.h.pad, g.w.pad, end_pad(g.h), end_pad(g.w)});
    attributes.push_back({"count_include_pad", Index{1}});
    return draft.node("AveragePool", {x}, attributes);
  }
  // Caffe's divisor counts the padding, but not what hangs over it.
  std::vector<float> corrections;
  for (int y = 0; y < g.h.output; ++y) {
    for (int column = 0; column < g.w.output; ++column) {
      corrections.push_back(static_cast<float>(g.h.kernel * g.w.kernel) /
                            (g.h.divisor(y) * g.w.divisor(column)));
    }
  }
  return draft.node("Mul", {pool_padded(draft, "AveragePool", x, g, 0),
                            draft.floats({g.h.output, g.w.output}, corrections)});
}

// Gemm takes only single matrices, and MatMul does not transpose.
void stacked_matmul(Translator& to, const compiler::Node& node, const ops::MatMul::Params& params) {
  Shape order(to.graph[node.outputs[0]].shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  const auto operand = [&](std::size_t input, bool is_transposed) {
    const Value& x = to.value(node.inputs[input]);
    return is_transposed ? to.draft.node("Transpose", {x}, {{"perm", order}}) : x;
  };
  to.define(node.outputs[0], to.draft.node("MatMul", {operand(0, params.a_transposed),
                                                      operand(1, params.b_transposed)}));
}

}  // namespace

bool translate_gemm(Translator& to, const compiler::Node& node) {
  const char* type = "Gemm";
  std::vector<Attribute> attributes;
  if (const auto* matmul = node.as<ops::MatMul>()) {
    if (to.graph[node.outputs[0]].shape.size() > 2) {
      stacked_matmul(to, node, matmul->params);
      return true;
    }
    attributes = {{"transA", Index{matmul->params.a_transposed ? 1 : 0}},
                  {"transB", Index{matmul->params.b_transposed ? 1 : 0}}};
  } else if (const auto* convolution = node.as<ops::Convolution>()) {
    const ops::Convolution::Params& params = convolution->params;
    type = params.direction == ops::Convolution::Direction::forward ? "Conv" : "ConvTranspose";
    Shape pads = params.window.pad;
    pads.insert(pads.end(), params.window.pad.begin(), params.window.pad.end());
    attributes = {{"kernel_shape", Shape(params.w.begin() + 2, params.w.end())},
                  {"strides", params.window.stride},
                  {"pads", pads},
                  {"dilations", params.window.dilation},
                  {"group", params.window.groups}};
  } else {
    return false;
  }
  to.define(node.outputs[0],
            to.draft.node(type, {to.value(node.inputs[0]), to.value(node.inputs[1])}, attributes));
  return true;
}

bool translate_pooling(Translator& to, const compiler::Node& node) {
  if (const auto* pooling = node.as<ops::RoiPool>()) {
    to.define(node.outputs[0],
              to.draft.node("MaxRoiPool", {to.value(node.inputs[0]), to.value(node.inputs[1])},
                            {{"pooled_shape", Shape{pooling->g.rows, pooling->g.columns}},
                             {"spatial_scale", pooling->g.scale}}));
    return true;
  }
  const bool is_max =
      node.as<ops::MaxPool>() != nullptr && node.as<ops::StochasticPool>() == nullptr;
  if (!is_max && node.as<ops::AveragePool>() == nullptr) return false;
  to.define(node.outputs[0],
            (is_max ? max_pool : average_pool)(to.draft, to.value(node.inputs[0]),
                                               node.as<ops::PoolingOp>()->geometry));
  return true;
}

}  // namespace learner::models::onnx
