#include "ops/softmax_loss.hpp"

#include "graph/backward.hpp"

namespace learner::ops {

OpTraits SoftmaxLoss::traits() const {
  return {.name = "SoftmaxLoss",
          .differentiable = true,
          .scratch_bytes = full_reduction_scratch(rule.rows, AddUp::kSums)};
}

OpTraits SoftmaxLossGradient::traits() const {
  return {.name = "SoftmaxLossGradient", .overwrites = {0}, .narrow = {.outputs = {0}}};
}

void SoftmaxLoss::differentiate(Backward& backward) const {
  backward.contribute(
      kScores,
      backward.graph.apply(SoftmaxLossGradient(rule, smoothing),
                           {backward.input(kScores), backward.input(kLabels),
                            backward.input(kDivisor), backward.output(1), backward.gradient(0)}));
}

}  // namespace learner::ops
