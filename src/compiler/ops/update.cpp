#include "compiler/ops/update.hpp"

namespace learner::compiler::ops {

std::vector<std::string> Descent::slots() const {
  switch (method) {
    case Method::sgd:
    case Method::nesterov:
      return {"velocity"};
    case Method::adagrad:
      return {"sum of squared gradients"};
    case Method::rmsprop:
      return {"mean squared gradient"};
    case Method::adadelta:
      return {"mean squared gradient", "mean squared step"};
    default:
      return {"mean gradient", "mean squared gradient"};
  }
}

OpTraits GradientNorm::traits() const {
  return {.name = "GradientNorm",
          .scratch_bytes = full_reduction_scratch(params.count, Functor::kSums)};
}

OpTraits SgdUpdate::traits() const { return {.name = "SgdUpdate"}; }

OpTraits AverageUpdate::traits() const { return {.name = "AverageUpdate"}; }

OpTraits RunningSumUpdate::traits() const { return {.name = "RunningSumUpdate"}; }

}  // namespace learner::compiler::ops
