#include "layers/normalisation.hpp"

#include <array>

#include "ops/curve.hpp"
#include "ops/elementwise.hpp"

namespace learner {

namespace {

using Kind = ops::OverRanks::Kind;

TensorId constant(const Layer& layer, Index value) {
  return layer.graph().add_constant({}, std::array{static_cast<float>(value)});
}

// x, divided by the number of ranks where `kind` would multiply by it.
TensorId over(const Layer& layer, TensorId x, Kind kind) {
  if (!layer.is_training()) return x;
  Graph& graph = layer.graph();
  return ops::multiply(graph, x, ops::power(graph, layer.over_ranks(constant(layer, 1), kind), -1));
}

}  // namespace

TensorId share_of_count(const Layer& layer, TensorId count) {
  const TensorId all = layer.over_ranks(count, Kind::sum);
  return over(layer, ops::curve(layer.graph(), all, {ops::Curve::Kind::clip, 1, INFINITY}),
              Kind::times_ranks);
}

std::optional<TensorId> valid_count(const ops::CheckedLabels& labels) {
  return labels.rule.ignores ? std::optional(labels.counted) : std::nullopt;
}

caffe::LossParameter::NormalizationMode normalisation_of(
    const caffe::LossParameter& param, caffe::LossParameter::NormalizationMode usual) {
  if (param.has_normalization()) return param.normalization();
  if (!param.has_normalize()) return usual;
  return param.normalize() ? caffe::LossParameter::VALID : caffe::LossParameter::BATCH_SIZE;
}

TensorId loss_divisor(const Layer& layer, caffe::LossParameter::NormalizationMode usual,
                      const LossCounts& counts) {
  using Param = caffe::LossParameter;
  const Param::NormalizationMode mode = normalisation_of(layer.param().loss_param(), usual);
  const bool is_counted = mode == Param::VALID && counts.valid;
  if (mode == Param::NONE || is_counted) layer.treats_samples(Net::Samples::coupled);
  if (is_counted) return share_of_count(layer, *counts.valid);
  if (mode == Param::NONE) return over(layer, constant(layer, 1), Kind::times_parts);
  return constant(layer, mode == Param::BATCH_SIZE ? counts.samples : counts.all);
}

}  // namespace learner
