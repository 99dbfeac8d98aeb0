#include "ops/lrn.hpp"

#include "layers/layer.hpp"
#include "ops/pooling.hpp"

namespace learner {
namespace {

constexpr std::uint32_t kMaxLocalSize = 4095;

TensorId within_channel(Graph& graph, TensorId x, const caffe::LRNParameter& param) {
  const Index size = param.local_size();
  const TensorId mean_square =
      ops::average_pool(graph, ops::multiply(graph, x, x),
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
}  // namespace learner
