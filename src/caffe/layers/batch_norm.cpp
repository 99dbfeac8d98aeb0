#include <array>

#include "caffe/layers/layer.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/statistics.hpp"
#include "compiler/ops/unary.hpp"

namespace learner::caffe {
namespace {

constexpr Index kMostGroups = 1024;  // Each group has its own ops.

// Caffe overrides three `param` entries, as old files have them, and rejects other ways to learn.
void check_multipliers(const caffe::LayerParameter& param) {
  if (param.param_size() >= 3) return;
  for (int i = 0; i < param.param_size(); ++i) {
    if (param.param(i).lr_mult() == 0) continue;
    Layer::fail(indexed("param", i),
                "BatchNorm's blobs are statistics and cannot be trained; set lr_mult: 0, and add a "
                "Scale layer for a learned scale and shift");
  }
}

// The sums of the mean, the variance and their weight.
using Sums = std::array<Graph::ParameterUse, 3>;

// With scale_bias the sums are averages, whose weight tends to 1 or stays there.
TensorId normalise_by_batch(Graph& graph, TensorId x, const caffe::BatchNormParameter& param,
                            const Sums& sums) {
  const double batches =
      static_cast<double>(param.stats_batch_size()) / static_cast<double>(graph[x].shape[0]);
  const ops::BatchMoments batch = ops::batch_moments(graph, x, param.eps(), batches);
  const float keep = param.moving_average_fraction();
  const float share = param.scale_bias() ? 1 - keep : 1;
  graph.running_sums.push_back({sums[0].parameter, ops::linear(graph, batch.mean, share), keep});
  graph.running_sums.push_back(
      {sums[1].parameter, ops::linear(graph, batch.variance, share), keep});
  graph.running_sums.push_back(
      {sums[2].parameter, graph.add_constant({1}, std::array{share}), keep});
  return ops::affine(graph, x, {.moments = batch.moments, .moments_are_of_x = true});
}

Shape group_sizes(const caffe::BatchNormParameter& param, Index batch) {
  const Index size = param.stats_batch_size();
  if (size == 0 || size >= batch) return {batch};
  if (batch % size != 0)
    fail("its statistics are over groups of {} samples, which do not divide the batch of {}", size,
         batch);
  if (batch / size > kMostGroups)
    fail("its statistics are over {} groups, but the limit is {}", batch / size, kMostGroups);
  Shape sizes(batch / size, size);
  return sizes;
}

TensorId scaled_and_shifted(Layer& layer, TensorId x, Index channels) {
  const caffe::BatchNormParameter& param = layer.param().batch_norm_param();
  caffe::FillerParameter filler = param.scale_filler();
  if (!param.has_scale_filler()) filler.set_value(1);
  const TensorId scale = layer.weights({channels}, filler, "batch_norm_param.scale_filler");
  const TensorId shift =
      layer.weights({channels}, param.bias_filler(), "batch_norm_param.bias_filler");
  return ops::affine(layer.graph(), x, {.scale = scale, .shift = shift});
}

void batch_norm_layer(Layer& layer) {
  const caffe::BatchNormParameter& param = layer.param().batch_norm_param();
  check_multipliers(layer.param());
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(0);
  const TensorId x = shape.size() < 2
                         ? ops::reshape(graph, layer.bottom(0), {element_count(shape), 1})
                         : ops::axes_as_channels(graph, layer.bottom(0), 1, 2);
  const Index channels = graph[x].shape[1];
  const Sums sums{layer.statistic({channels}), layer.statistic({channels}), layer.statistic({1})};

  TensorId y = TensorId::none;
  if (layer.spec().is_frozen() ||
      (param.has_use_global_stats() ? param.use_global_stats() : !layer.is_training())) {
    y = ops::affine(graph, x,
                    {.moments = ops::stored_moments(graph, sums[0].tensor, sums[1].tensor,
                                                    sums[2].tensor, param.eps())});
  } else {
    layer.treats_samples(NetGraph::SampleUse::coupled);
    std::vector<TensorId> groups = ops::split(graph, x, 0, group_sizes(param, graph[x].shape[0]));
    for (TensorId& group : groups) group = normalise_by_batch(graph, group, param, sums);
    y = ops::concat(graph, groups, 0);
    graph[y].samples = graph[x].samples;  // The groups are back in their places.
  }
  if (param.scale_bias()) y = scaled_and_shifted(layer, y, channels);
  layer.add_top(ops::reshape(graph, y, shape));
}

// The averages have the biased variance, and no weight.
TensorId pspnet_normalised(Layer& layer, TensorId x, const Shape& blob) {
  const caffe::BNParameter& param = layer.param().bn_param();
  Graph& graph = layer.graph();
  const Graph::ParameterUse mean = layer.statistic(blob);
  const Graph::ParameterUse variance = layer.statistic(blob, param.frozen() ? 1 : 0);
  if (param.frozen() || layer.spec().is_frozen() || !layer.is_training()) {
    const TensorId one = graph.add_constant({1}, std::array{1.0F});
    return ops::affine(
        graph, x,
        {.moments = ops::stored_moments(graph, mean.tensor, variance.tensor, one, param.eps())});
  }
  layer.treats_samples(NetGraph::SampleUse::coupled);
  const ops::BatchMoments batch = ops::batch_moments(graph, x, param.eps());
  const TensorId inverse_deviation = ops::split(graph, batch.moments, 0, {1, 1}).back();
  const float keep = param.momentum();
  graph.running_sums.push_back({mean.parameter, ops::linear(graph, batch.mean, 1 - keep), keep});
  graph.running_sums.push_back({variance.parameter,
                                ops::linear(graph, ops::power(graph, inverse_deviation, -2),
                                            1 - keep, (keep - 1) * param.eps()),
                                keep});
  return ops::affine(graph, x, {.moments = batch.moments, .moments_are_of_x = true});
}

void bn_layer(Layer& layer) {
  constexpr float kSegNetEpsilon = 1e-9F;
  const caffe::BNParameter& p = layer.param().bn_param();
  const bool is_pspnets = p.has_slope_filler() || p.has_bias_filler() || p.has_momentum() ||
                          p.has_eps() || p.has_frozen();
  if (is_pspnets == (p.has_scale_filler() || p.has_shift_filler() || p.has_bn_mode())) {
    Layer::fail("bn_param",
                "forks of Caffe define BN differently; give it either PSPNet's slope_filler and "
                "bias_filler, or SegNet's scale_filler and shift_filler");
  }
  Graph& graph = layer.graph();
  const Index channels = layer.shape(0)[layer.axis("bottom", 1)];
  const Shape blob{1, channels, 1, 1};
  const auto declare = [&](const caffe::FillerParameter& filler) {
    return ops::reshape(graph,
                        p.frozen() ? layer.frozen_weights(blob, filler, "bn_param")
                                   : layer.weights(blob, filler, "bn_param"),
                        {channels});
  };
  const TensorId scale = declare(is_pspnets ? p.slope_filler() : p.scale_filler());
  const TensorId shift = declare(is_pspnets ? p.bias_filler() : p.shift_filler());
  TensorId x = ops::axes_as_channels(graph, layer.bottom(0), 1, 2);
  if (is_pspnets) {
    x = pspnet_normalised(layer, x, blob);
  } else if (p.bn_mode() == caffe::BNParameter::LEARN) {
    layer.treats_samples(NetGraph::SampleUse::coupled);
    x = ops::affine(graph, x,
                    {.moments = ops::batch_moments(graph, x, kSegNetEpsilon).moments,
                     .moments_are_of_x = true});
  }
  layer.add_top(
      ops::reshape(graph, ops::affine(graph, x, {.scale = scale, .shift = shift}), layer.shape(0)));
}

const RegisterLayer kBn({.name = "BN", .emit = bn_layer});
const RegisterLayer kBatchNorm({.name = "BatchNorm",
                                .emit = batch_norm_layer,
                                .statistics = std::tuple_size_v<Sums>});

}  // namespace
}  // namespace learner::caffe
