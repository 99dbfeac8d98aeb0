#include "ops/cross_entropy.hpp"

#include "graph/backward.hpp"

namespace learner::ops {

TensorId cross_entropy(Graph& graph, TensorId scores, TensorId probabilities,
                       const CheckedLabels& labels, TensorId divisor, float smoothing) {
  const TensorId loss = graph.add_tensor({});
  graph.emit(CrossEntropy(labels.rule, smoothing), {probabilities, labels.labels, divisor, scores},
             {loss});
  return loss;
}

ClassTargets smoothed_targets(Index classes, float smoothing) {
  const float each = smoothing == 0 ? 0 : smoothing / static_cast<float>(classes - 1);
  return {1 - smoothing + each, each};
}

OpTraits CrossEntropy::traits() const {
  return {.name = "CrossEntropy",
          .differentiable = true,
          .scratch_bytes = full_reduction_scratch(rule.rows, Functor::kSums)};
}

OpTraits CrossEntropyGradient::traits() const {
  return {.name = "CrossEntropyGradient", .overwrites = {0}};
}

void CrossEntropy::differentiate(Backward& backward) const {
  backward.contribute(kScores,
                      backward.graph.apply(CrossEntropyGradient(rule, smoothing),
                                           {backward.input(kProbabilities), backward.input(kLabels),
                                            backward.input(kDivisor), backward.gradient(0)}));
}

}  // namespace learner::ops
