#include <array>

#include "layers/layer.hpp"
#include "ops/affine.hpp"
#include "ops/statistics.hpp"
#include "ops/transpose.hpp"

namespace learner {
namespace {

// Caffe overrides three `param` entries, as old files have them, and rejects other ways to learn.
void check_multipliers(const caffe::LayerParameter& param) {
  if (param.param_size() >= 3) return;
  for (int i = 0; i < param.param_size(); ++i) {
    if (param.param(i).lr_mult() == 0) continue;
    Layer::fail(indexed("param", i),
                "BatchNorm's blobs are statistics and cannot learn; set lr_mult: 0, and add a "
                "Scale layer for a learned scale and shift");
  }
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
  const Graph::ParameterUse mean_sum = layer.statistic({channels});
  const Graph::ParameterUse variance_sum = layer.statistic({channels});
  const Graph::ParameterUse weight = layer.statistic({1});

  ops::AffineOperands operands;
  if (param.has_use_global_stats() ? param.use_global_stats() : !layer.is_training()) {
    operands.moments = ops::stored_moments(graph, mean_sum.tensor, variance_sum.tensor,
                                           weight.tensor, param.eps());
  } else {
    const ops::BatchMoments batch = ops::batch_moments(graph, x, param.eps());
    operands = {.moments = batch.moments, .moments_are_of_x = true};
    const float keep = param.moving_average_fraction();
    graph.running_sums.push_back({mean_sum.parameter, batch.mean, keep});
    graph.running_sums.push_back({variance_sum.parameter, batch.variance, keep});
    graph.running_sums.push_back(
        {weight.parameter, graph.add_constant({1}, std::array{1.0F}), keep});
  }
  layer.add_top(ops::reshape(graph, ops::affine(graph, x, operands), shape));
}

const RegisterLayer kBatchNorm({.name = "BatchNorm", .emit = batch_norm_layer});

}  // namespace
}  // namespace learner
