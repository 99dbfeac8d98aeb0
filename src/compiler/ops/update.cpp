#include "compiler/ops/update.hpp"

namespace learner::ops {

OpTraits GradientNorm::traits() const {
  return {.name = "GradientNorm",
          .scratch_bytes = full_reduction_scratch(params.count, Functor::kSums)};
}

OpTraits SgdUpdate::traits() const { return {.name = "SgdUpdate"}; }

OpTraits RunningSumUpdate::traits() const { return {.name = "RunningSumUpdate"}; }

}  // namespace learner::ops
