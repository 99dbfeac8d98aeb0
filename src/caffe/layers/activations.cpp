// Elementwise layers.

#include <cmath>

#include "caffe/layers/layer.hpp"
#include "compiler/ops/random.hpp"
#include "compiler/ops/repeat.hpp"
#include "compiler/ops/unary.hpp"

namespace learner::caffe {
namespace {

using Unary = ops::UnaryOp::Kind;

void relu_layer(Layer& layer) {
  const float slope = layer.param().relu_param().negative_slope();
  layer.add_top(ops::relu(layer.graph(), layer.bottom(0), slope));
}

void dropout_layer(Layer& layer) {
  const caffe::DropoutParameter& param = layer.param().dropout_param();
  const float ratio = param.dropout_ratio();
  if (!(ratio >= 0 && ratio < 1)) {
    Layer::fail("dropout_param.dropout_ratio",
                "dropout_ratio is {}; it must be at least 0 and below 1", ratio);
  }
  TensorId y = layer.bottom(0);
  if (layer.is_training() || param.sample_weights_test())
    y = ops::dropout(layer.graph(), y, ratio, layer.spec().random_key());
  layer.add_top(ops::linear(layer.graph(), y, param.scale_train() ? 1 : 1 - ratio));
}

void stochastic_depth_layer(Layer& layer) {
  const float ratio = layer.param().stochastic_depth_param().ratio();
  if (!(ratio >= 0 && ratio < 1)) {
    Layer::fail("stochastic_depth_param.ratio", "ratio is {}; it must be at least 0 and below 1",
                ratio);
  }
  const TensorId x = layer.bottom(0);
  if (!layer.is_training() || ratio == 0) return layer.add_top(x);
  Graph& graph = layer.graph();
  const Index samples = compiler::ChannelSplit(layer.shape(0)).outer;
  if (graph[x].samples.are_apart() && !graph[x].samples.are_outermost())
    Layer::fail("bottom", "the samples of its bottom must lie along the first axis");
  const TensorId factors =
      ops::fill(graph, {samples}, {.offset = 1 / (1 - ratio), .density = 1 - ratio},
                layer.spec().random_key(), graph[x].samples);
  layer.add_top(ops::multiply_add_repeated(graph, factors, {samples, graph[x].count() / samples, 1},
                                           x, TensorId::none));
}

void add_unary(Layer& layer, const ops::UnaryOp& unary) {
  layer.add_top(ops::unary(layer.graph(), layer.bottom(0), unary));
}

template <Unary kKind>
void plain_unary_layer(Layer& layer) {
  add_unary(layer, {kKind});
}

void relu6_layer(Layer& layer) { add_unary(layer, {Unary::relu6, 0, 6}); }

void elu_layer(Layer& layer) { add_unary(layer, {Unary::elu, layer.param().elu_param().alpha()}); }

void swish_layer(Layer& layer) {
  add_unary(layer, {Unary::swish, layer.param().swish_param().beta()});
}

void gelu_layer(Layer& layer) {
  add_unary(layer, {layer.param().gelu_param().approximate() ? Unary::cubic_gelu : Unary::gelu});
}

void hard_sigmoid_layer(Layer& layer) {
  const caffe::HardSigmoidParameter& param = layer.param().hard_sigmoid_param();
  add_unary(layer, {Unary::hard_sigmoid, param.alpha(), param.beta()});
}

void hard_swish_layer(Layer& layer) { add_unary(layer, {Unary::hard_swish, 1.0F / 6, 0.5F}); }

void threshold_layer(Layer& layer) {
  add_unary(layer, {Unary::above, layer.param().threshold_param().threshold()});
}

void clip_layer(Layer& layer) {
  const caffe::ClipParameter& param = layer.param().clip_param();
  if (!layer.param().has_clip_param() || !(param.min() <= param.max()))
    Layer::fail("clip_param", "it needs a clip_param whose min is at most its max");
  add_unary(layer, {Unary::clip, param.min(), param.max()});
}

// A base of -1 stands for e.
float log_of_base(const std::string& field, float base) {
  if (base == -1) return 1;
  if (!(base > 0)) Layer::fail(field, "base is {:g}; it must be above 0, or -1 for e", base);
  return std::log(base);
}

void exp_layer(Layer& layer) {
  const caffe::ExpParameter& param = layer.param().exp_param();
  const float factor = log_of_base("exp_param.base", param.base());
  const TensorId exponent =
      ops::linear(layer.graph(), layer.bottom(0), param.scale() * factor, param.shift() * factor);
  layer.add_top(ops::unary(layer.graph(), exponent, {Unary::exp}));
}

void log_layer(Layer& layer) {
  const caffe::LogParameter& param = layer.param().log_param();
  Graph& graph = layer.graph();
  if (param.base() == 1) Layer::fail("log_param.base", "base is 1; a logarithm needs another base");
  const TensorId x = ops::linear(graph, layer.bottom(0), param.scale(), param.shift());
  layer.add_top(ops::linear(graph, ops::unary(graph, x, {Unary::log}),
                            1 / log_of_base("log_param.base", param.base())));
}

void power_layer(Layer& layer) {
  const caffe::PowerParameter& param = layer.param().power_param();
  if (param.scale() == 0) {  // The result is a constant, even where the power has no derivative.
    return layer.add_top(
        ops::linear(layer.graph(), layer.bottom(0), 0, std::pow(param.shift(), param.power())));
  }
  const TensorId x = ops::linear(layer.graph(), layer.bottom(0), param.scale(), param.shift());
  layer.add_top(ops::power(layer.graph(), x, param.power()));
}

const RegisterLayer kRelu({.name = "ReLU", .emit = relu_layer});
const RegisterLayer kDropout({.name = "Dropout", .emit = dropout_layer});
const RegisterLayer kSigmoid({.name = "Sigmoid", .emit = plain_unary_layer<Unary::sigmoid>});
const RegisterLayer kTanh({.name = "TanH", .emit = plain_unary_layer<Unary::tanh>});
const RegisterLayer kAbsVal({.name = "AbsVal", .emit = plain_unary_layer<Unary::abs>});
const RegisterLayer kBnll({.name = "BNLL", .emit = plain_unary_layer<Unary::softplus>});
const RegisterLayer kRelu6({.name = "ReLU6", .emit = relu6_layer});
const RegisterLayer kMish({.name = "Mish", .emit = plain_unary_layer<Unary::mish>});
const RegisterLayer kElu({.name = "ELU", .emit = elu_layer});
const RegisterLayer kSwish({.name = "Swish", .emit = swish_layer});
const RegisterLayer kGelu({.name = "GELU", .emit = gelu_layer});
const RegisterLayer kHardSigmoid({.name = "HardSigmoid", .emit = hard_sigmoid_layer});
const RegisterLayer kHardSwish({.name = "HardSwish", .emit = hard_swish_layer});
const RegisterLayer kStochasticDepth({.name = "StochasticDepth", .emit = stochastic_depth_layer});
const RegisterLayer kThreshold({.name = "Threshold", .emit = threshold_layer});
const RegisterLayer kClip({.name = "Clip", .emit = clip_layer});
const RegisterLayer kExp({.name = "Exp", .emit = exp_layer});
const RegisterLayer kLog({.name = "Log", .emit = log_layer});
const RegisterLayer kPower({.name = "Power", .emit = power_layer});

}  // namespace
}  // namespace learner::caffe
