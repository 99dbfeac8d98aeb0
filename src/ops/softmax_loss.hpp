#pragma once

// Softmax and CrossEntropy in one, without the tensor of probabilities between them.

#include "ops/cross_entropy.hpp"
#include "ops/lane_math.hpp"

namespace learner::ops {

// All that a row's probabilities need beside its scores.
struct SoftmaxRow {
  template <class V>
  LEARNER_KERNEL V probability(V score) const {
    return exponential(score - largest) / sum;
  }
  float largest, sum;
};

// Outputs the loss, and a SoftmaxRow for each row.
struct SoftmaxLoss : Op {
  enum Input : std::size_t { kScores, kLabels, kDivisor };

  struct Summarise {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const float* in = scores + row * classes;
      const float largest = team.max([&]<class V>(V, Index i) { return load<V>(in + i); });
      const float sum =
          team.sum([&]<class V>(V, Index i) { return exponential(load<V>(in + i) - largest); });
      if (team.leads()) rows[row] = {largest, sum};
    }
    const float* scores;
    SoftmaxRow* rows;
    Index classes;
  };

  struct AddUp {
    static constexpr int kSums = 1;

    LEARNER_KERNEL Sums<float, 1> operator()(Index row) const {
      const Index label = rule.class_of(labels[row]);
      if (label == LabelRule::kNoClass) return {{0}};
      return {{surprise(rows[row].probability(scores[row * rule.classes + label]))}};
    }
    LEARNER_KERNEL void finish(const Sums<double, 1>& sums) const {
      *loss = static_cast<float>(sums[0] / *divisor);
    }

    LabelRule rule;
    const float *scores, *labels, *divisor;
    const SoftmaxRow* rows;
    float* loss;
  };

  SoftmaxLoss(const LabelRule& rule, float smoothing) : rule(rule), smoothing(smoothing) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    auto* rows = a.out<SoftmaxRow>(1);
    launch.for_rows(rule.rows, rule.classes, Summarise{a.in(kScores), rows, rule.classes});
    launch.reduce_all(rule.rows,
                      AddUp{rule, a.in(kScores), a.in(kLabels), a.in(kDivisor), rows, a.out(0)});
  }

  LabelRule rule;
  float smoothing;
};

// Inputs: SoftmaxLoss's, its rows, and the gradient of its loss.
struct SoftmaxLossGradient : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      const Index label = rule.class_of(labels[row]);
      const Index i = row * rule.classes + column;
      const bool has_label = label >= column && label < column + kLanes<V>;
      const V target = has_label
                           ? by_lane<V>([&](int lane) { return targets.of(column + lane, label); })
                           : V{} + targets.wrong;
      const V error = rows[row].probability(load<V>(scores + i)) - target;
      store(dx + i, label == LabelRule::kNoClass ? V{} : error * (*loss_gradient / *divisor));
    }
    LabelRule rule;
    ClassTargets targets;
    const float *scores, *labels, *divisor;
    const SoftmaxRow* rows;
    const float* loss_gradient;
    Out dx;
  };

  SoftmaxLossGradient(const LabelRule& rule, float smoothing)
      : rule(rule), targets(smoothed_targets(rule.classes, smoothing)) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(rule.rows, rule.classes,
               Functor{rule, targets, a.in(0), a.in(1), a.in(2), a.in<SoftmaxRow>(3), a.in(4),
                       a.outputs[0]});
  }

  LabelRule rule;
  ClassTargets targets;
};

using softmax_loss_kernels = KernelList<SoftmaxLoss, SoftmaxLossGradient>;

}  // namespace learner::ops
