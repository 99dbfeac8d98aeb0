#pragma once

#include "ops/labels.hpp"

namespace learner::ops {

// The sum of -log(probability of the label) over the rows, divided by the scalar `divisor`.
// `probabilities` is the softmax of `scores`; the gradient goes straight to the scores, where it
// stays exact however small a probability is.
//
// `smoothing` is NVIDIA's, and changes only the gradient: every class has a target of
// smoothing / (classes - 1), and the label's has 1 - smoothing more.
TensorId cross_entropy(Graph& graph, TensorId scores, TensorId probabilities,
                       const CheckedLabels& labels, TensorId divisor, float smoothing);

// As in Caffe, a probability of zero costs a finite amount.
LEARNER_KERNEL float surprise(float probability) {
  return -logf(probability < FLT_MIN ? FLT_MIN : probability);
}

// The probabilities that the gradient pulls towards.
struct ClassTargets {
  LEARNER_KERNEL float of(Index column, Index label) const {
    return column == label ? right : wrong;
  }
  float right, wrong;
};
ClassTargets smoothed_targets(Index classes, float smoothing);

struct CrossEntropy : Op {
  enum Input : std::size_t { kProbabilities, kLabels, kDivisor, kScores };

  struct Functor {
    static constexpr int kSums = 1;

    LEARNER_KERNEL Sums<float, 1> operator()(Index row) const {
      const Index label = rule.class_of(labels[row]);
      if (label == LabelRule::kNoClass) return {{0}};
      return {{surprise(probabilities[row * rule.classes + label])}};
    }
    LEARNER_KERNEL void finish(const Sums<double, 1>& sums) const {
      *loss = static_cast<float>(sums[0] / *divisor);
    }

    LabelRule rule;
    const float *probabilities, *labels, *divisor;
    float* loss;
  };

  CrossEntropy(const LabelRule& rule, float smoothing) : rule(rule), smoothing(smoothing) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.reduce_all(rule.rows,
                      Functor{rule, a.in(kProbabilities), a.in(kLabels), a.in(kDivisor), a.out(0)});
  }

  LabelRule rule;
  float smoothing;
};

struct CrossEntropyGradient : Op {
  struct Functor {
    LEARNER_KERNEL void operator()(Index row, Index column) const {
      const Index label = rule.class_of(labels[row]);
      const Index i = row * rule.classes + column;
      const float error = probabilities[i] - targets.of(column, label);
      dx[i] = label == LabelRule::kNoClass ? 0 : error * (*loss_gradient / *divisor);
    }
    LabelRule rule;
    ClassTargets targets;
    const float *probabilities, *labels, *divisor, *loss_gradient;
    float* dx;
  };

  CrossEntropyGradient(const LabelRule& rule, float smoothing)
      : rule(rule), targets(smoothed_targets(rule.classes, smoothing)) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(rule.rows, rule.classes,
               Functor{rule, targets, a.in(0), a.in(1), a.in(2), a.in(3), a.out(0)});
  }

  LabelRule rule;
  ClassTargets targets;
};

using cross_entropy_kernels = KernelList<CrossEntropy, CrossEntropyGradient>;

}  // namespace learner::ops
