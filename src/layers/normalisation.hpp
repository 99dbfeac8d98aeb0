#pragma once

#include <optional>

#include "layers/layer.hpp"
#include "ops/labels.hpp"

namespace learner {

// What a loss may be divided by.
struct LossCounts {
  std::optional<TensorId> valid;  // A scalar: the targets that are not ignored, if any can be.
  Index all, samples;
};

// What a rank divides its sum by, so that the mean over the ranks is their sum over the whole
// `count`, or over 1 if that is 0.
TensorId share_of_count(const Layer& layer, TensorId count);

// From labels of which some may be ignored.
std::optional<TensorId> valid_count(const ops::CheckedLabels& labels);

// `usual` applies if the settings say nothing.
caffe::LossParameter::NormalizationMode normalisation_of(
    const caffe::LossParameter& param, caffe::LossParameter::NormalizationMode usual);

// The scalar that the layer's loss_param chooses.
TensorId loss_divisor(const Layer& layer, caffe::LossParameter::NormalizationMode usual,
                      const LossCounts& counts);

}  // namespace learner
