#pragma once

#include "compiler/ops/labels.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// For each label, that entry along the first axis of `table`, or zeros if it is ignored.
TensorId look_up(Graph& graph, TensorId table, const CheckedLabels& labels);
// A matrix with a row for each label, which is 1 in that label's column and 0 elsewhere.
TensorId one_hot(Graph& graph, const CheckedLabels& labels);

struct LookUp : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      const Index entry = rule.class_of(labels[row]);
      store(y + row * width + column,
            entry == LabelRule::kNoClass ? V{} : load<V>(table + entry * width + column));
    }
    LabelRule rule;
    Index width;
    const float *table, *labels;
    float* y;
  };

  LookUp(const LabelRule& rule, Index width) : rule(rule), width(width) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(rule.rows, width, Functor{rule, width, a.in(0), a.in(1), a.out(0)});
  }

  LabelRule rule;
  Index width;
};

// The first row with a label sums all rows with that label, so the order of the sum is fixed.
struct LookUpGradient : Op {
  struct Clear {
    template <class V>
    LEARNER_KERNEL void operator()(V zeros, Index i) const {
      store(table + i, zeros);
    }
    float* table;
  };

  struct Gather {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const Index entry = rule.class_of(labels[row]);
      if (entry == LabelRule::kNoClass) return;
      for (Index other = 0; other < rule.rows; ++other) {
        if (rule.class_of(labels[other]) != entry) continue;
        if (other < row) return;
        team.each([&]<class V>(V, Index column) {
          float* sum = table + entry * width + column;
          store(sum, load<V>(sum) + load<V>(dy + other * width + column));
        });
      }
    }
    LabelRule rule;
    Index width;
    const float *dy, *labels;
    float* table;
  };

  LookUpGradient(const LabelRule& rule, Index width) : rule(rule), width(width) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(rule.classes * width, Clear{a.out(0)});
    loops.for_rows(rule.rows, width, Gather{rule, width, a.in(0), a.in(1), a.out(0)});
  }

  LabelRule rule;
  Index width;
};

struct OneHot : Op {
  struct Functor {
    LEARNER_KERNEL void operator()(Index row, Index column) const {
      y[row * rule.classes + column] = rule.class_of(labels[row]) == column ? 1 : 0;
    }
    LabelRule rule;
    const float* labels;
    float* y;
  };

  explicit OneHot(const LabelRule& rule) : rule(rule) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(rule.rows, rule.classes, Functor{rule, a.in(0), a.out(0)});
  }

  LabelRule rule;
};

struct Largest {
  TensorId positions, values;
};

// The `count` largest values along an axis, in descending order. Among equal values, the last comes
// first. No gradient flows back.
Largest largest(Graph& graph, TensorId x, std::size_t axis, Index count);

struct FindLargest : Op {
  struct Params {
    Index outer, length, inner, count;
  };

  struct Functor {
    LEARNER_KERNEL void operator()(Index row, Index column) const {
      const float* line = x + row * params.length * params.inner + column;
      float bound = INFINITY;
      Index bound_position = params.length;
      for (Index place = 0; place < params.count; ++place) {
        float best = NAN;
        Index position = -1;
        for (Index i = 0; i < params.length; ++i) {
          const float value = line[i * params.inner];
          const bool is_left = value < bound || (value == bound && i < bound_position);
          if (!is_left || value < best) continue;
          best = value;
          position = i;
        }
        const Index out = (row * params.count + place) * params.inner + column;
        if (positions != nullptr) positions[out] = static_cast<float>(position);
        if (values != nullptr) values[out] = best;
        bound = best;
        bound_position = position;
      }
    }
    Params params;
    const float* x;
    float *positions, *values;
  };

  explicit FindLargest(const Params& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(params.outer, params.inner, Functor{params, a.in(0), a.out(0), a.out(1)});
  }

  Params params;
};

using lookup_kernels = KernelList<LookUp, LookUpGradient, OneHot, FindLargest>;

}  // namespace learner::compiler::ops
