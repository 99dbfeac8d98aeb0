#include "layers/layer.hpp"
#include "ops/dropout.hpp"
#include "ops/elementwise.hpp"

namespace learner {
namespace {

void relu_layer(Layer& layer) {
  const float slope = layer.param().relu_param().negative_slope();
  layer.add_top(ops::relu(layer.graph(), layer.bottom(0), slope));
}

void dropout_layer(Layer& layer) {
  const float ratio = layer.param().dropout_param().dropout_ratio();
  if (!(ratio >= 0 && ratio < 1)) {
    Layer::fail("dropout_param.dropout_ratio", "dropout_ratio is {}; it must be from 0 to below 1",
                ratio);
  }
  const TensorId x = layer.bottom(0);
  layer.add_top(
      layer.is_training() ? ops::dropout(layer.graph(), x, ratio, layer.spec().random_key()) : x);
}

const RegisterLayer kRelu({.name = "ReLU", .emit = relu_layer});
const RegisterLayer kDropout({.name = "Dropout", .emit = dropout_layer});

}  // namespace
}  // namespace learner
