#include "onnx/translate.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"

namespace learner::onnx_writer {

bool translate_product(Translator& to, const Node& node) {
  const char* type = "Gemm";
  std::vector<Attribute> attributes;
  if (const auto* product = node.as<ops::MatMul>()) {
    attributes = {{"transA", Index{product->form.a_transposed ? 1 : 0}},
                  {"transB", Index{product->form.b_transposed ? 1 : 0}}};
  } else if (const auto* convolution = node.as<ops::Convolution>()) {
    const ops::Convolution::Form& form = convolution->form;
    type = form.direction == ops::Convolution::Direction::forward ? "Conv" : "ConvTranspose";
    Shape pads = form.window.pad;
    pads.insert(pads.end(), form.window.pad.begin(), form.window.pad.end());
    attributes = {{"kernel_shape", Shape(form.w.begin() + 2, form.w.end())},
                  {"strides", form.window.stride},
                  {"pads", pads},
                  {"dilations", form.window.dilation},
                  {"group", form.window.groups}};
  } else {
    return false;
  }
  to.define(node.outputs[0],
            to.draft.node(type, {to.value(node.inputs[0]), to.value(node.inputs[1])}, attributes));
  return true;
}

}  // namespace learner::onnx_writer
