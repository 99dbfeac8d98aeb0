// Caffe's way of rounding an output's size up is not every runtime's, so padding spells it out.

#include "ops/pooling.hpp"

#include <cfloat>

#include "onnx/translate.hpp"

namespace learner::onnx_writer {
namespace {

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

}  // namespace

bool translate_pooling(Translator& to, const Node& node) {
  const bool is_max =
      node.as<ops::MaxPool>() != nullptr && node.as<ops::StochasticPool>() == nullptr;
  if (!is_max && node.as<ops::AveragePool>() == nullptr) return false;
  to.define(node.outputs[0],
            (is_max ? max_pool : average_pool)(to.draft, to.value(node.inputs[0]),
                                               node.as<ops::PoolingOp>()->geometry));
  return true;
}

}  // namespace learner::onnx_writer
