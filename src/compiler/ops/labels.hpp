#pragma once

#include <optional>

#include "compiler/graph/op.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// Labels arrive as floats, one for each row of a channels-last tensor of scores.
struct LabelRule {
  static constexpr Index kNoClass = -1;

  // A scale such as 1 / 255 can leave a label off its whole number by a rounding error.
  LEARNER_KERNEL static float whole(float label) {
    const float nearest = rintf(label);
    return fabsf(label - nearest) <= 1e-4F ? nearest : NAN;
  }
  LEARNER_KERNEL bool is_ignored(float label) const { return ignores && whole(label) == ignored; }
  LEARNER_KERNEL bool is_bad(float label) const {
    return !is_ignored(label) && class_of(label) == kNoClass;
  }
  // kNoClass for a label that is ignored or bad.
  LEARNER_KERNEL Index class_of(float label) const {
    const float number = whole(label);
    const bool in_range = number >= 0 && number < static_cast<float>(classes);
    if (!in_range || is_ignored(label) || static_cast<Index>(number) == barred) return kNoClass;
    return static_cast<Index>(number);
  }

  Index rows, classes;
  bool ignores;
  float ignored;
  Index barred = kNoClass;  // A label that is invalid although it is in range.
};

// Labels whose range is checked in each pass.
struct CheckedLabels {
  TensorId labels;
  TensorId counted;  // A scalar: how many are not ignored.
  LabelRule rule;
};

// `where` starts the message for a bad label.
CheckedLabels check_labels(Graph& graph, TensorId scores, TensorId labels,
                           std::optional<int> ignored, const std::string& where);

// Checks that indices are from 0 to below `count`, and are not `barred`. The message for a bad
// index puts it between the two texts.
CheckedLabels check_indices(Graph& graph, TensorId indices, Index count, std::optional<int> ignored,
                            std::string subject, std::string complaint,
                            Index barred = LabelRule::kNoClass);

struct CheckLabels : Op {
  struct Functor {
    static constexpr int kSums = 2;

    LEARNER_KERNEL Sums<float, 2> operator()(Index i) const {
      return {{rule.is_ignored(labels[i]) ? 0.0F : 1.0F, rule.is_bad(labels[i]) ? 1.0F : 0.0F}};
    }

    LEARNER_KERNEL void finish(const Sums<double, 2>& sums) const {
      *counted = static_cast<float>(sums[0]);
      if (sums[1] == 0 || fault->is_set != 0) return;
      Index first = 0;
      while (!rule.is_bad(labels[first])) ++first;
      *fault = {pass->first_sample, first, labels[first], 1};
      *error_flag = 1;
    }

    LabelRule rule;
    const float* labels;
    const PassValues* pass;
    float* counted;
    Fault* fault;
    float* error_flag;
  };

  explicit CheckLabels(const LabelRule& rule) : rule(rule) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.reduce_all(rule.rows, Functor{rule, a.in(0), a.in<PassValues>(1), a.out(0),
                                        a.out<Fault>(1), a.out(2)});
  }

  LabelRule rule;
};

struct Accuracies {
  TensorId overall;
  TensorId by_class;  // It costs nothing unless it is used.
};

// A row is correct when fewer than `top_k` other classes score at least as high as its label.
Accuracies accuracy(Graph& graph, TensorId scores, const CheckedLabels& labels, Index top_k);

// Outputs 1 for each row that is correct, and 0 for the others.
struct TopKHits : Op {
  struct Functor {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const Index label = rule.class_of(labels[row]);
      const float* row_scores = scores + row * rule.classes;
      const float own = label == LabelRule::kNoClass ? NAN : row_scores[label];
      // A NaN score is not even >= itself, so it never counts as correct.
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

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.for_rows(rule.rows, rule.classes, Functor{rule, top_k, a.in(0), a.in(1), a.out(0)});
  }

  LabelRule rule;
  float top_k;
};

// The fraction of hits among the rows that count: for each class, or for all rows in a single
// column.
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

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.reduce_columns(rule.rows, columns, Functor{rule, by_class, a.in(0), a.in(1), a.out(0)});
  }

  LabelRule rule;
  bool by_class;
  Index columns;
};

using labels_kernels = KernelList<CheckLabels, TopKHits, HitRate>;

}  // namespace learner::compiler::ops
