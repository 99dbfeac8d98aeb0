#include "caffe/layers/layer.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/broadcasting.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/elementwise.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/repeat.hpp"
#include "compiler/ops/unary.hpp"

namespace learner::caffe {
namespace {

// Layers that make one top from several bottoms.

void eltwise_layer(Layer& layer) {
  const caffe::EltwiseParameter& param = layer.param().eltwise_param();
  Graph& graph = layer.graph();
  const int count = layer.param().bottom_size();
  const bool is_sum = param.operation() == caffe::EltwiseParameter::SUM;
  if (!param.coeff().empty() && (!is_sum || param.coeff_size() != count)) {
    Layer::fail("eltwise_param.coeff", "coeff is for SUM only, with one value for each bottom");
  }
  const auto factor = [&](int i) { return param.coeff().empty() ? 1 : param.coeff(i); };
  TensorId result = layer.bottom(0);
  for (int i = 1; i < count; ++i) {
    const TensorId next = layer.bottom(i);
    if (is_sum) {
      result = ops::add(graph, result, next, i == 1 ? factor(0) : 1, factor(i));
    } else if (param.operation() == caffe::EltwiseParameter::PROD) {
      result = ops::multiply(graph, result, next);
    } else {
      // In Caffe the earliest bottom wins a tie, except that the second beats the first.
      result = i == 1 ? ops::maximum(graph, next, result) : ops::maximum(graph, result, next);
    }
  }
  layer.add_top(result);
}

TensorId broadcast_maximum(Graph& graph, TensorId a, TensorId b) {
  const Shape shape = ops::common_shape(graph[a].shape, graph[b].shape);
  const Layout layout = graph[graph[a].shape == shape ? a : b].layout;
  a = ops::expand(graph, a, shape, layout);
  return ops::maximum(graph, a, ops::expand(graph, b, shape, layout));
}

void arithmetic_layer(Layer& layer) {
  using Param = caffe::ArithmeticParameter;
  Graph& graph = layer.graph();
  const TensorId a = layer.bottom(0);
  const TensorId b = layer.bottom(1);
  const auto negated = [&](TensorId x) { return ops::linear(graph, x, -1); };
  switch (layer.param().arithmetic_param().operation()) {
    case Param::ADD:
      return layer.add_top(ops::broadcast_add(graph, a, b));
    case Param::SUB:
      return layer.add_top(ops::broadcast_add(graph, a, negated(b)));
    case Param::MUL:
      return layer.add_top(ops::broadcast_multiply(graph, a, b));
    case Param::DIV:
      return layer.add_top(ops::broadcast_multiply(graph, a, ops::power(graph, b, -1)));
    case Param::MAX:
      return layer.add_top(broadcast_maximum(graph, a, b));
    default:
      const TensorId first = negated(a);
      return layer.add_top(negated(broadcast_maximum(graph, first, negated(b))));
  }
}

void concat_layer(Layer& layer) {
  const caffe::ConcatParameter& param = layer.param().concat_param();
  if (param.has_axis() && param.has_concat_dim()) {
    Layer::fail("concat_param.concat_dim", "give axis or concat_dim, not both");
  }
  const std::size_t axis = layer.axis(
      "concat_param", param.has_concat_dim() ? Index{param.concat_dim()} : Index{param.axis()});
  if (axis == 0) layer.treats_samples(NetGraph::SampleUse::reordered);
  layer.add_top(ops::concat(layer.graph(), layer.bottoms(), axis));
}

const RegisterLayer kEltwise({.name = "Eltwise",
                              .emit = eltwise_layer,
                              .bottoms = {2, LayerType::kAny}});
const RegisterLayer kArithmetic({.name = "Arithmetic",
                                 .emit = arithmetic_layer,
                                 .bottoms = {2, 2}});
const RegisterLayer kConcat({.name = "Concat",
                             .emit = concat_layer,
                             .bottoms = {1, LayerType::kAny}});

// Layers that multiply or add a smaller array, repeated along the other axes.

Shape axes_of(const Shape& shape, std::size_t first, std::size_t count) {
  const auto begin = shape.begin() + static_cast<Index>(first);
  return {begin, begin + static_cast<Index>(std::min(count, shape.size() - first))};
}

// Scale's or Bias's second bottom, or else its blob, and the first bottom's axis where that starts.
struct Operand {
  TensorId values;
  std::size_t axis;
};

template <class Param>
Operand operand_of(Layer& layer, const Param& param, const std::string& field, float usual_value) {
  const Shape& shape = layer.shape(0);
  const bool is_learned = layer.bottoms().size() == 1;
  const bool is_scalar = is_learned ? param.num_axes() == 0 : layer.shape(1).empty();
  // Even from axis 0, this does not combine different samples.
  const std::size_t axis = is_scalar ? 0 : Layer::about(field + ".axis", [&] {
    return canonical_axis(shape, param.axis());
  });
  if (!is_learned) {
    if (layer.shape(1) != axes_of(shape, axis, layer.shape(1).size())) {
      fail("its second bottom of shape {} does not match the first, of shape {}, from axis {}",
           to_string(layer.shape(1)), to_string(shape), axis);
    }
    return {ops::to_layout(layer.graph(), layer.bottom(1), Layout::plain), axis};
  }
  const Index available = std::ssize(shape) - static_cast<Index>(axis);
  if (param.num_axes() < -1 || param.num_axes() > available) {
    Layer::fail(field + ".num_axes", "its bottom of shape {} has no {} axes from axis {}",
                to_string(shape), param.num_axes(), axis);
  }
  caffe::FillerParameter filler = param.filler();
  if (!param.has_filler()) filler.set_value(usual_value);
  return {layer.weights(axes_of(shape, axis, param.num_axes() < 0 ? available : param.num_axes()),
                        filler, field + ".filler"),
          axis};
}

void add_affine(Layer& layer, const Operand& operand, const ops::AffineOperands& operands) {
  Graph& graph = layer.graph();
  const TensorId x = ops::axes_as_channels(graph, layer.bottom(0), operand.axis,
                                           operand.axis + graph[operand.values].shape.size());
  layer.add_top(ops::reshape(graph, ops::affine(graph, x, operands), layer.shape(0)));
}

// Whether the operand is a second bottom with a value for each sample and channel, as a gate is.
// Such a layer leaves an image channels-last.
bool is_per_plane(const Layer& layer, const Operand& operand) {
  return layer.bottoms().size() == 2 && operand.axis == 0 && layer.shape(1).size() == 2 &&
         layer.shape(0).size() > 2;
}

// values * multiplier + addend, where `values` has one for each sample and channel of `shape`.
TensorId per_plane(Graph& graph, TensorId values, const Shape& shape, TensorId multiplier,
                   TensorId addend) {
  const auto as_rows = [&](TensorId x) {
    return x == TensorId::none ? x : ops::to_layout(graph, x, Layout::channels_last);
  };
  const compiler::ChannelSplit split(shape);
  return ops::multiply_add_repeated(graph, values, {split.outer, split.inner, split.channels},
                                    as_rows(multiplier), as_rows(addend));
}

void scale_layer(Layer& layer) {
  const caffe::ScaleParameter& param = layer.param().scale_param();
  const Operand scale = operand_of(layer, param, "scale_param", 1);
  if (is_per_plane(layer, scale) && !param.bias_term()) {
    return layer.add_top(
        per_plane(layer.graph(), scale.values, layer.shape(0), layer.bottom(0), TensorId::none));
  }
  ops::AffineOperands operands{.scale = scale.values};
  if (param.bias_term()) {
    operands.shift = layer.weights(layer.graph()[scale.values].shape, param.bias_filler(),
                                   "scale_param.bias_filler");
  }
  add_affine(layer, scale, operands);
}

void bias_layer(Layer& layer) {
  const Operand bias = operand_of(layer, layer.param().bias_param(), "bias_param", 0);
  if (is_per_plane(layer, bias)) {
    return layer.add_top(
        per_plane(layer.graph(), bias.values, layer.shape(0), TensorId::none, layer.bottom(0)));
  }
  add_affine(layer, bias, {.shift = bias.values});
}

void prelu_layer(Layer& layer) {
  const caffe::PReLUParameter& param = layer.param().prelu_param();
  Graph& graph = layer.graph();
  const Index channels = layer.shape(0)[layer.axis("bottom", 1)];
  caffe::FillerParameter filler = param.filler();
  if (!param.has_filler()) filler.set_value(0.25F);
  TensorId slopes = layer.weights(param.channel_shared() ? Shape{} : Shape{channels}, filler,
                                  "prelu_param.filler");
  if (param.channel_shared()) slopes = ops::repeat(graph, slopes, {1, channels, 1}, {channels});
  const TensorId x = ops::axes_as_channels(graph, layer.bottom(0), 1, 2);
  const TensorId below = ops::unary(graph, x, {ops::UnaryOp::Kind::clip, -INFINITY, 0});
  layer.add_top(
      ops::add(graph, ops::relu(graph, x, 0), ops::affine(graph, below, {.scale = slopes})));
}

// a * x + y, where `a` has a value for each sample and channel.
void axpy_layer(Layer& layer) {
  const compiler::ChannelSplit of_a(layer.shape(0));
  const compiler::ChannelSplit of_x(layer.shape(1));
  if (layer.shape(1).size() < 2 || of_a.outer != of_x.outer || of_a.channels != of_x.channels ||
      of_a.inner != 1) {
    fail("its first bottom of shape {} needs one value for each sample and channel of {}",
         to_string(layer.shape(0)), to_string(layer.shape(1)));
  }
  if (layer.shape(1) != layer.shape(2)) {
    fail("its bottoms have shapes {} and {}, which must be equal", to_string(layer.shape(1)),
         to_string(layer.shape(2)));
  }
  layer.add_top(
      per_plane(layer.graph(), layer.bottom(0), layer.shape(1), layer.bottom(1), layer.bottom(2)));
}

const RegisterLayer kScale(
    {.name = "Scale", .emit = scale_layer, .bottoms = {1, 2}, .scales_channels = true});
const RegisterLayer kBias({.name = "Bias", .emit = bias_layer, .bottoms = {1, 2}});
const RegisterLayer kPrelu({.name = "PReLU", .emit = prelu_layer});
const RegisterLayer kAxpy({.name = "Axpy", .emit = axpy_layer, .bottoms = {3, 3}});

}  // namespace
}  // namespace learner::caffe
