#pragma once

#include "layers/layer.hpp"

namespace learner {

// What a loss may be divided by.
struct LossCounts {
  TensorId valid;  // A scalar: the targets that are not ignored, but at least 1.
  Index all, samples;
};

// The scalar that the layer's loss_param chooses. `usual` applies if it says nothing.
TensorId loss_divisor(const Layer& layer, caffe::LossParameter::NormalizationMode usual,
                      const LossCounts& counts);

}  // namespace learner
