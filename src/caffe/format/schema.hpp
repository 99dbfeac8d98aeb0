#pragma once

#include "caffe.pb.h"

namespace learner::caffe {

// Caffe's messages keep their package, and `caffe::` names them together with this folder's own.
using namespace ::caffe;

}  // namespace learner::caffe
