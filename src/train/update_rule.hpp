#pragma once

#include "caffe.pb.h"
#include "ops/update.hpp"

namespace learner {

ops::UpdateRule update_rule_of(const caffe::SolverParameter& param);

}  // namespace learner
