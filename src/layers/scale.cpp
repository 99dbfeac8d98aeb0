#include "layers/layer.hpp"
#include "ops/affine.hpp"
#include "ops/transpose.hpp"

namespace learner {
namespace {

Shape axes_of(const Shape& shape, std::size_t first, std::size_t count) {
  const auto begin = shape.begin() + static_cast<Index>(first);
  return {begin, begin + static_cast<Index>(std::min(count, shape.size() - first))};
}

TensorId learned_scale(Layer& layer, std::size_t axis) {
  const caffe::ScaleParameter& param = layer.param().scale_param();
  const Shape& shape = layer.shape(0);
  const Index available = std::ssize(shape) - static_cast<Index>(axis);
  if (param.num_axes() < -1 || param.num_axes() > available) {
    Layer::fail("scale_param.num_axes", "its bottom of shape {} has no {} axes from axis {}",
                to_string(shape), param.num_axes(), axis);
  }
  caffe::FillerParameter filler = param.filler();
  if (!param.has_filler()) filler.set_value(1);
  return layer.weights(axes_of(shape, axis, param.num_axes() < 0 ? available : param.num_axes()),
                       filler, "scale_param.filler");
}

void scale_layer(Layer& layer) {
  const caffe::ScaleParameter& param = layer.param().scale_param();
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(0);
  const bool is_learned = layer.bottoms().size() == 1;
  const bool is_scalar = is_learned ? param.num_axes() == 0 : layer.shape(1).empty();
  const std::size_t axis = is_scalar ? 0 : layer.axis("scale_param.axis", param.axis());
  const TensorId scale = is_learned ? learned_scale(layer, axis) : layer.bottom(1);
  const Shape& scale_shape = graph[scale].shape;
  if (scale_shape != axes_of(shape, axis, scale_shape.size())) {
    fail("its second bottom of shape {} does not match the first, of shape {}, from axis {}",
         to_string(scale_shape), to_string(shape), axis);
  }

  ops::AffineOperands operands{.scale = ops::to_layout(graph, scale, Layout::plain)};
  if (param.bias_term()) {
    operands.shift = layer.weights(scale_shape, param.bias_filler(), "scale_param.bias_filler");
  }
  const TensorId x = ops::axes_as_channels(graph, layer.bottom(0), axis, axis + scale_shape.size());
  layer.add_top(ops::reshape(graph, ops::affine(graph, x, operands), shape));
}

const RegisterLayer kScale({.name = "Scale", .emit = scale_layer, .bottoms = {1, 2}});

}  // namespace
}  // namespace learner
