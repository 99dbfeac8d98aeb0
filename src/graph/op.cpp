#include "graph/op.hpp"

#include <glog/logging.h>

namespace learner {

Op::~Op() = default;

void Op::differentiate(Backward& /*backward*/) const {
  LOG(FATAL) << traits().name << " is differentiable but has no gradient rule";
}

}  // namespace learner
