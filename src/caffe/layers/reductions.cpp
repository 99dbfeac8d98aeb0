#include <cmath>

#include "caffe/layers/layer.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/broadcasting.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/lookup.hpp"
#include "compiler/ops/loss_terms.hpp"
#include "compiler/ops/lrn.hpp"
#include "compiler/ops/pooling.hpp"
#include "compiler/ops/repeat.hpp"

namespace learner::caffe {
namespace {

// Layers that reduce or normalise over whole axes.

void reduction_layer(Layer& layer) {
  using Param = caffe::ReductionParameter;
  const Param& param = layer.param().reduction_param();
  Graph& graph = layer.graph();
  Shape shape = layer.shape(0);
  const auto first = static_cast<Index>(layer.axis("reduction_param.axis", param.axis()));
  const auto [axis, last] =
      layer.axes("reduction_param", first,
                 param.has_num_axes() ? param.num_axes() : std::ssize(shape) - first);
  const Index divisor = param.operation() == Param::MEAN ? element_count(shape, axis, last) : 1;
  TensorId x = layer.bottom(0);
  if (param.operation() == Param::ASUM) x = ops::unary(graph, x, {ops::UnaryOp::Kind::abs});
  if (param.operation() == Param::SUMSQ) x = ops::power(graph, ops::in_fp32(graph, x), 2);
  TensorId y = ops::sum_axes(graph, x, axis, last, param.coeff() / static_cast<float>(divisor));
  shape.erase(shape.begin() + first, shape.begin() + static_cast<Index>(last));
  if (!param.keep_axes()) y = ops::reshape(graph, y, shape);
  const bool sums_samples = axis == 0 && param.operation() != Param::MEAN && layer.has_samples(0);
  layer.add_top(sums_samples ? layer.over_ranks(y, ops::OverRanks::Kind::times_parts) : y);
}

void mvn_layer(Layer& layer) {
  const caffe::MVNParameter& param = layer.param().mvn_param();
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(0);
  const compiler::ChannelSplit split(shape);
  const Index groups = split.outer * (param.across_channels() ? 1 : split.channels);
  const Index count = element_count(shape) / groups;
  const auto mean = [&](TensorId x) {
    return ops::sum_repeats(graph, x, {groups, count, 1, 1 / static_cast<float>(count)}, {groups});
  };
  const auto everywhere = [&](TensorId x) {
    return ops::repeat(graph, x, {groups, count, 1}, shape);
  };
  const TensorId x = ops::in_fp32(graph, ops::to_layout(graph, layer.bottom(0), Layout::plain));
  TensorId y = ops::add(graph, x, everywhere(mean(x)), 1, -1);
  if (param.normalize_variance()) {
    const TensorId factors = ops::unary(graph, mean(ops::power(graph, y, 2)),
                                        {ops::UnaryOp::Kind::inverse_deviation, param.eps()});
    y = ops::multiply(graph, y, everywhere(factors));
  }
  layer.add_top(y);
}

void normalize_layer(Layer& layer) {
  const caffe::NormalizeParameter& param = layer.param().norm_param();
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(0);
  const Index channels = shape[layer.axis("bottom", 1)];
  if (!std::isfinite(param.eps()) || param.eps() < 0)
    Layer::fail("norm_param.eps", "eps is {:g}; it must be at least 0", param.eps());
  caffe::FillerParameter filler = param.scale_filler();
  if (!param.has_scale_filler()) filler.set_value(1);
  TensorId scale = layer.weights(param.channel_shared() ? Shape{} : Shape{channels}, filler,
                                 "norm_param.scale_filler");
  if (param.channel_shared()) scale = ops::repeat(graph, scale, {1, channels, 1}, {channels});

  const Index length = param.across_spatial() ? element_count(shape) / shape[0] : channels;
  const ops::Repeats vectors{element_count(shape) / length, length, 1};
  const TensorId x =
      ops::in_fp32(graph, ops::to_layout(graph, layer.bottom(0), Layout::channels_last));
  const TensorId squares =
      ops::sum_repeats(graph, ops::power(graph, x, 2), vectors, {vectors.outer});
  const TensorId factors = ops::power(graph, ops::linear(graph, squares, 1, param.eps()), -0.5F);
  const TensorId units =
      ops::multiply(graph, x, ops::repeat(graph, factors, vectors, shape, Layout::channels_last));
  layer.add_top(ops::affine(graph, units, {.scale = scale}));
}

void argmax_layer(Layer& layer) {
  const caffe::ArgMaxParameter& param = layer.param().argmax_param();
  Graph& graph = layer.graph();
  TensorId x = layer.bottom(0);
  std::size_t axis = 2;
  if (param.has_axis()) {
    axis = layer.axis("argmax_param.axis", param.axis());
  } else {
    Shape flat(std::max<std::size_t>(layer.shape(0).size(), 3), 1);
    flat[0] = compiler::ChannelSplit(layer.shape(0)).outer;
    flat[axis] = graph[x].count() / flat[0];
    x = ops::reshape(graph, x, flat);
  }
  if (param.top_k() < 1 || param.top_k() > graph[x].shape[axis]) {
    Layer::fail("argmax_param.top_k", "top_k is {}, but there are {} values to choose from",
                param.top_k(), graph[x].shape[axis]);
  }
  const auto [positions, values] = ops::largest(graph, x, axis, param.top_k());
  if (!param.out_max_val()) return layer.add_top(positions);
  layer.add_top(param.has_axis() ? values : ops::concat(graph, {positions, values}, 1));
}

const RegisterLayer kReduction({.name = "Reduction", .emit = reduction_layer});
const RegisterLayer kMvn({.name = "MVN", .emit = mvn_layer});
const RegisterLayer kNormalize({.name = "Normalize", .emit = normalize_layer});
const RegisterLayer kArgMax({.name = "ArgMax",
                             .emit = argmax_layer,
                             .result = LayerType::Result::positions});

constexpr std::uint32_t kMaxLocalSize = 4095;

TensorId within_channel(Graph& graph, TensorId x, const caffe::LRNParameter& param) {
  const Index size = param.local_size();
  const TensorId mean_square =
      ops::average_pool(graph, ops::power(graph, x, 2),
                        {.kernel = {size, size}, .stride = {1, 1}, .pad = {size / 2, size / 2}});
  const TensorId base = ops::linear(graph, mean_square, param.alpha(), 1);
  return ops::multiply(graph, x, ops::positive_power(graph, base, -param.beta()));
}

void lrn_layer(Layer& layer) {
  const caffe::LRNParameter& param = layer.param().lrn_param();
  if (layer.shape(0).size() != 4) {
    fail("its bottom has shape {}, but LRN needs four axes", to_string(layer.shape(0)));
  }
  if (param.local_size() % 2 == 0 || param.local_size() > kMaxLocalSize) {
    Layer::fail("lrn_param.local_size", "local_size is {}; it must be odd and at most {}",
                param.local_size(), kMaxLocalSize);
  }
  if (!(param.alpha() >= 0)) Layer::fail("lrn_param.alpha", "alpha must not be negative");
  if (param.norm_region() == caffe::LRNParameter::WITHIN_CHANNEL) {
    layer.add_top(within_channel(layer.graph(), layer.bottom(0), param));
    return;
  }
  if (!(param.k() > 0)) Layer::fail("lrn_param.k", "k is {}; it must be above 0", param.k());
  layer.add_top(ops::lrn_across_channels(
      layer.graph(), layer.bottom(0),
      {static_cast<int>(param.local_size()), param.alpha(), param.beta(), param.k()}));
}

const RegisterLayer kLrn({.name = "LRN", .emit = lrn_layer});

}  // namespace
}  // namespace learner::caffe
