// Layers that make one top of several bottoms.

#include "layers/layer.hpp"
#include "ops/concat.hpp"
#include "ops/elementwise.hpp"

namespace learner {
namespace {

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

void concat_layer(Layer& layer) {
  const caffe::ConcatParameter& param = layer.param().concat_param();
  if (param.has_axis() && param.has_concat_dim()) {
    Layer::fail("concat_param.concat_dim", "give axis or concat_dim, not both");
  }
  const std::size_t axis = layer.axis(
      "concat_param", param.has_concat_dim() ? Index{param.concat_dim()} : Index{param.axis()});
  if (axis == 0) layer.treats_samples(Net::Samples::moved);
  layer.add_top(ops::concat(layer.graph(), layer.bottoms(), axis));
}

const RegisterLayer kEltwise({.name = "Eltwise",
                              .emit = eltwise_layer,
                              .bottoms = {2, LayerType::kAny}});
const RegisterLayer kConcat({.name = "Concat",
                             .emit = concat_layer,
                             .bottoms = {1, LayerType::kAny}});

}  // namespace
}  // namespace learner
