#include "compiler/ops/softmax.hpp"

#include "compiler/graph/graph.hpp"

namespace learner::compiler::ops {

TensorId softmax(Graph& graph, TensorId x) {
  const Index classes = ChannelSplit(graph[x].shape).channels;
  return graph.apply(Softmax(graph[x].count() / classes, classes), {x});
}

OpTraits Softmax::traits() const {
  return {.name = "Softmax",
          .differentiable = true,
          .overwrites = {0},
          .scratch_bytes = pieces.scratch_bytes<SoftmaxRow>(rows)};
}

OpTraits SoftmaxGradient::traits() const {
  return {.name = "SoftmaxGradient",
          .overwrites = {0},
          .scratch_bytes = pieces.scratch_bytes<float>(rows)};
}

void Softmax::differentiate(Backward& backward) const {
  backward.contribute(0, backward.graph.apply(SoftmaxGradient(rows, classes),
                                              {backward.gradient(0), backward.output(0)}));
}

TensorId cross_entropy(Graph& graph, TensorId scores, TensorId probabilities,
                       const CheckedLabels& labels, TensorId divisor, float smoothing,
                       TensorId weights) {
  const TensorId loss = graph.add_tensor({});
  graph.emit(CrossEntropy(labels.rule, smoothing),
             {probabilities, labels.labels, divisor, weights, scores}, {loss});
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
  backward.contribute(
      kScores, backward.graph.apply(
                   CrossEntropyGradient(rule, smoothing),
                   {backward.input(kProbabilities), backward.input(kLabels),
                    backward.input(kDivisor), backward.input(kWeights), backward.gradient(0)}));
}

OpTraits SoftmaxLoss::traits() const {
  return {.name = "SoftmaxLoss",
          .differentiable = true,
          .scratch_bytes = full_reduction_scratch(rule.rows, AddUp::kSums)};
}

OpTraits SoftmaxLossGradient::traits() const {
  return {.name = "SoftmaxLossGradient", .overwrites = {0}, .narrow_operands = {.outputs = {0}}};
}

void SoftmaxLoss::differentiate(Backward& backward) const {
  backward.contribute(
      kScores, backward.graph.apply(
                   SoftmaxLossGradient(rule, smoothing),
                   {backward.input(kScores), backward.input(kLabels), backward.input(kDivisor),
                    backward.input(kWeights), backward.output(1), backward.gradient(0)}));
}

}  // namespace learner::compiler::ops
