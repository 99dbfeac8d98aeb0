#include "layers/layer.hpp"
#include "ops/affine.hpp"
#include "ops/matmul.hpp"
#include "ops/transpose.hpp"

namespace learner {
namespace {

void inner_product_layer(Layer& layer) {
  const caffe::InnerProductParameter& param = layer.param().inner_product_param();
  Graph& graph = layer.graph();
  const Index outputs = param.num_output();
  if (outputs == 0) Layer::fail("inner_product_param.num_output", "it needs a num_output above 0");
  Shape shape = layer.shape(0);
  const std::size_t axis = layer.axis("inner_product_param.axis", param.axis());
  const Index inputs = element_count(shape, axis, shape.size());

  const TensorId weights =
      layer.weights(param.transpose() ? Shape{inputs, outputs} : Shape{outputs, inputs},
                    param.weight_filler(), "inner_product_param.weight_filler");
  const TensorId x = ops::reshape(graph, layer.bottom(0), {element_count(shape, 0, axis), inputs});
  TensorId y = ops::matmul(graph, x, false, weights, !param.transpose());
  if (param.bias_term()) {
    const TensorId bias =
        layer.weights({outputs}, param.bias_filler(), "inner_product_param.bias_filler");
    y = ops::affine(graph, y, {.shift = bias});
  }
  shape.resize(axis);
  shape.push_back(outputs);
  layer.add_top(ops::reshape(graph, y, shape));
}

const RegisterLayer kInnerProduct({.name = "InnerProduct", .emit = inner_product_layer});

}  // namespace
}  // namespace learner
