#pragma once

// The per-value terms that a loss adds up. No gradient flows to the targets.

#include <optional>

#include "compiler/ops/unary.hpp"

namespace learner::compiler::ops {

// A copy that is never narrow, and neither is what is computed from it alone.
TensorId in_fp32(Graph& graph, TensorId x);
// The cross-entropy between sigmoid(x) and a target from 0 to 1.
TensorId logistic_terms(Graph& graph, TensorId x, TensorId targets, std::optional<float> ignored);
// Half the square of an error up to `knee`, and beyond it the straight line that continues that.
TensorId huber_terms(Graph& graph, TensorId errors, float knee);

struct Identity : InFp32 {
  static constexpr const char* kName = "Identity";
  static constexpr int kInputs = 1;
  template <class V>
  LEARNER_KERNEL V operator()(V x) const {
    return x;
  }
  static void differentiate(Backward& backward);
};

struct Logistic : InFp32 {
  static constexpr const char* kName = "Logistic";
  static constexpr int kInputs = 2;
  template <class V>
  LEARNER_KERNEL V operator()(V x, V target) const {
    const V term = x * (select(x < 0.0F, V{}, splat<V>(1)) - target) + softplus_excess(x);
    return select(equal(target, ignored), V{}, term);
  }
  void differentiate(Backward& backward) const;
  float ignored;  // NaN for none.
};

struct LogisticGradient : InFp32 {
  static constexpr const char* kName = "LogisticGradient";
  static constexpr int kInputs = 3;
  template <class V>
  LEARNER_KERNEL V operator()(V dy, V x, V target) const {
    return select(equal(target, ignored), V{}, dy * (sigmoid(x) - target));
  }
  float ignored;
};

// The contrastive loss of a pair, from its squared distance and whether it is similar. A dissimilar
// pair is penalised if its distance, or in the legacy form its squared distance, is within the
// margin.
struct Contrast : InFp32 {
  static constexpr const char* kName = "Contrast";
  static constexpr int kInputs = 2;
  template <class V>
  LEARNER_KERNEL V shortfall(V square) const {
    const V gap = margin - (is_legacy ? square : square_root(square));
    return select(gap < 0.0F, V{}, gap);
  }
  template <class V>
  LEARNER_KERNEL V operator()(V square, V alike) const {
    const V gap = shortfall(square);
    return select(magnitude(alike) >= 1.0F, square, is_legacy ? gap : gap * gap);
  }
  void differentiate(Backward& backward) const;
  float margin;
  bool is_legacy;
};

struct ContrastGradient : InFp32 {
  static constexpr const char* kName = "ContrastGradient";
  static constexpr int kInputs = 3;
  template <class V>
  LEARNER_KERNEL V operator()(V dy, V square, V alike) const {
    const V gap = contrast.shortfall(square);
    // Caffe's guard against a distance of 0.
    const V push = contrast.is_legacy ? select(gap > 0.0F, splat<V>(1), V{})
                                      : gap / (square_root(square) + 1e-4F);
    return select(magnitude(alike) >= 1.0F, dy, 0.0F - dy * push);
  }
  Contrast contrast;
};

TensorId contrastive_terms(Graph& graph, TensorId squares, TensorId alike,
                           const Contrast& contrast);

using loss_terms_kernels =
    KernelList<Elementwise<Identity>, Elementwise<Logistic>, Elementwise<LogisticGradient>,
               Elementwise<Contrast>, Elementwise<ContrastGradient>>;

}  // namespace learner::compiler::ops
