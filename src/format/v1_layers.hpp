#pragma once

#include "format/net_spec.hpp"

namespace learner {

// An entry of the old `layers`, in today's syntax.
LayerSpec from_v1(const caffe::V1LayerParameter& old, const Origin& origin);

// Old data layers have their scale, mean_file, crop_size and mirror outside transform_param.
void move_old_transform_fields(caffe::LayerParameter& param);

}  // namespace learner
