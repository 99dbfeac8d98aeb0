#pragma once

#include <optional>

#include "graph/pass_values.hpp"
#include "ops/launch.hpp"

namespace learner::ops {

// Labels arrive as floats, one for each row of a channels-last tensor of scores.
struct LabelRule {
  static constexpr Index kNoClass = -1;

  // A scale such as 1 / 255 leaves a label a rounding away from its whole number.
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
  Index barred = kNoClass;  // It is bad, though it is in range.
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

// Any indices from 0 to below `count` but `barred`. The message for a bad one has it between the
// two texts.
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

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.reduce_all(rule.rows, Functor{rule, a.in(0), a.in<PassValues>(1), a.out(0),
                                         a.out<Fault>(1), a.out(2)});
  }

  LabelRule rule;
};

using labels_kernels = KernelList<CheckLabels>;

}  // namespace learner::ops
