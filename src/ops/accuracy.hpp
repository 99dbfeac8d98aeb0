#pragma once

#include "ops/labels.hpp"

namespace learner::ops {

struct Accuracies {
  TensorId overall;
  TensorId by_class;  // It costs nothing unless it is used.
};

// A row is right when fewer than `top_k` other classes score at least as high as its label.
Accuracies accuracy(Graph& graph, TensorId scores, const CheckedLabels& labels, Index top_k);

// Outputs 1 for each row that is right, and 0 for the others.
struct TopKHits : Op {
  struct Functor {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const Index label = rule.class_of(labels[row]);
      const float* row_scores = scores + row * rule.classes;
      const float own = label == LabelRule::kNoClass ? NAN : row_scores[label];
      // A score that is not a number is not even as high as itself, and so never right.
      const float as_high = team.sum([&]<class V>(V, Index i) {
        return select(load<V>(row_scores + i) >= own, splat<V>(1), V{});
      });
      if (team.leads()) hits[row] = as_high >= 1 && as_high <= top_k ? 1 : 0;
    }
    LabelRule rule;
    float top_k;
    const float *scores, *labels;
    float* hits;
  };

  TopKHits(const LabelRule& rule, Index top_k) : rule(rule), top_k(static_cast<float>(top_k)) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.for_rows(rule.rows, rule.classes, Functor{rule, top_k, a.in(0), a.in(1), a.out(0)});
  }

  LabelRule rule;
  float top_k;
};

// The share of hits among the rows that count: of each class, or in one column of all of them.
struct HitRate : Op {
  struct Functor {
    static constexpr int kSums = 2;

    LEARNER_KERNEL Sums<float, 2> operator()(Index row, Index column) const {
      const Index label = rule.class_of(labels[row]);
      if (by_class ? label != column : label == LabelRule::kNoClass) return {{0, 0}};
      return {{hits[row], 1}};
    }
    LEARNER_KERNEL void finish(Index column, const Sums<double, 2>& sums) const {
      rates[column] = sums[1] == 0 ? 0 : static_cast<float>(sums[0] / sums[1]);
    }

    LabelRule rule;
    bool by_class;
    const float *hits, *labels;
    float* rates;
  };

  HitRate(const LabelRule& rule, bool by_class)
      : rule(rule), by_class(by_class), columns(by_class ? rule.classes : 1) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.reduce_columns(rule.rows, columns, Functor{rule, by_class, a.in(0), a.in(1), a.out(0)});
  }

  LabelRule rule;
  bool by_class;
  Index columns;
};

using accuracy_kernels = KernelList<TopKHits, HitRate>;

}  // namespace learner::ops
