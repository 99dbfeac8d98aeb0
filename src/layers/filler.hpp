#pragma once

#include "caffe.pb.h"
#include "ops/fill.hpp"

namespace learner {

// What a filler draws for a blob of `shape`.
ops::Distribution read_filler(const caffe::FillerParameter& filler, const Shape& shape);

}  // namespace learner
