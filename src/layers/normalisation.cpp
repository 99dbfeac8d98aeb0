#include "layers/normalisation.hpp"

#include <array>

namespace learner {

TensorId loss_divisor(const Layer& layer, caffe::LossParameter::NormalizationMode usual,
                      const LossCounts& counts) {
  using Param = caffe::LossParameter;
  const Param& param = layer.param().loss_param();
  Param::NormalizationMode mode = usual;
  if (param.has_normalize()) mode = param.normalize() ? Param::VALID : Param::BATCH_SIZE;
  if (param.has_normalization()) mode = param.normalization();
  if (mode == Param::NONE || (mode == Param::VALID && param.has_ignore_label()))
    layer.treats_samples(Net::Samples::coupled);
  if (mode == Param::VALID) return counts.valid;
  Index divisor = 1;
  if (mode == Param::FULL) divisor = counts.all;
  if (mode == Param::BATCH_SIZE) divisor = counts.samples;
  return layer.graph().add_constant({}, std::array{static_cast<float>(divisor)});
}

}  // namespace learner
