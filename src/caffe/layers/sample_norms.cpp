// Layers that normalise each sample by its own statistics.

#include "caffe/layers/layer.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/layer_norm.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/repeat.hpp"

namespace learner::caffe {
namespace {

ops::AffineOperands scale_and_shift(Layer& layer, const Shape& shape) {
  caffe::FillerParameter ones;
  ones.set_value(1);
  const TensorId scale = layer.weights(shape, ones, "");
  return {.scale = scale, .shift = layer.weights(shape, {}, "")};
}

void layer_norm_layer(Layer& layer) {
  const caffe::LayerNormParameter& param = layer.param().layer_norm_param();
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(0);
  const float epsilon = Layer::positive("layer_norm_param.eps", param.eps());
  const auto [first, last] = layer.axes("layer_norm_param", param.axis(), param.num_axes());
  ops::AffineOperands learned;
  if (param.scale_bias()) {
    learned = scale_and_shift(layer, {shape.begin() + static_cast<Index>(first),
                                      shape.begin() + static_cast<Index>(last)});
  }
  const TensorId x = ops::axes_as_channels(graph, layer.bottom(0), first, last);
  layer.add_top(
      ops::reshape(graph, ops::layer_norm(graph, x, learned.scale, learned.shift, epsilon), shape));
}

void group_norm_layer(Layer& layer) {
  const caffe::GroupNormParameter& param = layer.param().group_norm_param();
  Graph& graph = layer.graph();
  const Index channels = layer.shape(0)[layer.axis("bottom", 1)];
  const float epsilon = Layer::positive("group_norm_param.eps", param.eps());
  if (param.group() == 0 || channels % param.group() != 0) {
    Layer::fail("group_norm_param.group", "group {} must divide the {} channels", param.group(),
                channels);
  }
  const compiler::ChannelSplit split(layer.shape(0));
  const ops::Repeats pixels{split.outer, split.inner, channels};
  const ops::Repeats members{split.outer * param.group(), channels / param.group(), 1};
  // A group's channels are apart in memory, so each channel is summed first.
  const auto group_means = [&](TensorId x) {
    const TensorId sums = ops::sum_repeats(graph, x, pixels, {split.outer, channels});
    ops::Repeats averaged = members;
    averaged.factor = 1 / static_cast<float>(split.inner * members.times);
    return ops::sum_repeats(graph, sums, averaged, {split.outer, param.group()});
  };
  const auto by_channel = [&](TensorId x) {
    return ops::repeat(graph, x, members, {split.outer, channels});
  };
  TensorId x = ops::to_layout(graph, layer.bottom(0), Layout::channels_last);
  x = ops::multiply_add_repeated(graph, by_channel(ops::linear(graph, group_means(x), -1)), pixels,
                                 TensorId::none, x);
  const TensorId variances = ops::linear(graph, group_means(ops::power(graph, x, 2)), 1, epsilon);
  x = ops::multiply_add_repeated(graph, by_channel(ops::positive_power(graph, variances, -0.5F)),
                                 pixels, x, TensorId::none);
  layer.add_top(param.scale_bias() ? ops::affine(graph, x, scale_and_shift(layer, {channels})) : x);
}

const RegisterLayer kLayerNorm({.name = "LayerNorm", .emit = layer_norm_layer});
const RegisterLayer kGroupNorm({.name = "GroupNorm", .emit = group_norm_layer});

}  // namespace
}  // namespace learner::caffe
