#pragma once

// A data layer's transform, in the form in which weights files carry it and `predict` applies it.

#include "format/blobs.hpp"
#include "format/net_spec.hpp"

namespace learner {

bool has_mean_image(const caffe::TransformationParameter& param);

// For a layer that has one: from its file, or from the layer itself.
Blob mean_image(const LayerSpec& layer);

// Replaces any mean that it has.
void set_mean_image(caffe::TransformationParameter& param, const Blob& mean);

// What is usual for testing after training with `param`: the same sizes, and no random draws.
caffe::TransformationParameter without_draws(caffe::TransformationParameter param);

}  // namespace learner
