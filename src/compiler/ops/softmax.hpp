#pragma once

#include "compiler/ops/labels.hpp"
#include "compiler/ops/lane_math.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// Over the channels of a channels-last tensor.
TensorId softmax(Graph& graph, TensorId x);

// What is needed, apart from its scores, to compute a row's probabilities.
struct SoftmaxRow {
  template <class V>
  LEARNER_KERNEL V probability(V score) const {
    return exponential(score - largest) / sum;
  }
  float largest, sum;
};

// The SoftmaxRow of each piece of the scores.
struct SummariseScores {
  static constexpr bool kMayHaveLongRows = true;
  template <class Team>
  LEARNER_KERNEL void operator()(const Team& /*team*/, Index piece) const {
    const Team team{pieces.size(piece)};
    const float* in = scores + pieces.start(piece);
    const float largest = team.max([&]<class V>(V, Index i) { return load<V>(in + i); });
    const float sum =
        team.sum([&]<class V>(V, Index i) { return exponential(load<V>(in + i) - largest); });
    if (team.leads()) summaries[piece] = {largest, sum};
  }
  RowPieces pieces;
  const float* scores;
  SoftmaxRow* summaries;
};

struct Softmax : Op {
  struct OfRows {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index row) const {
      const float* in = x + row * classes;
      float* out = y + row * classes;
      const float largest = team.max([&]<class V>(V, Index i) { return load<V>(in + i); });
      const float sum = team.sum([&]<class V>(V, Index i) {
        const V value = exponential(load<V>(in + i) - largest);
        store(out + i, value);
        return value;
      });
      team.each([&]<class V>(V, Index i) { store(out + i, load<V>(out + i) / sum); });
    }
    const float* x;
    float* y;
    Index classes;
  };

  struct OfPieces {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& /*team*/, Index piece) const {
      const SoftmaxRow* parts = summaries + pieces.first_of_row(piece);
      const auto tops = [&]<class V>(V, Index i) {
        return by_lane<V>([&](int lane) { return parts[i + lane].largest; });
      };
      const float largest = Team{pieces.in_row}.max(tops);
      const float sum = Team{pieces.in_row}.sum([&]<class V>(V lanes, Index i) {
        return by_lane<V>([&](int lane) { return parts[i + lane].sum; }) *
               exponential(tops(lanes, i) - largest);
      });
      const Index start = pieces.start(piece);
      Team{pieces.size(piece)}.each([&]<class V>(V, Index i) {
        store(y + start + i, SoftmaxRow{largest, sum}.probability(load<V>(x + start + i)));
      });
    }
    RowPieces pieces;
    const SoftmaxRow* summaries;
    const float* x;
    float* y;
  };

  Softmax(Index rows, Index classes) : rows(rows), classes(classes), pieces(classes) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    if (pieces.in_row == 1)
      return loops.for_rows(rows, classes, OfRows{a.in(0), a.out(0), classes});
    auto* summaries = reinterpret_cast<SoftmaxRow*>(a.scratch);
    loops.for_rows(rows * pieces.in_row, pieces.length,
                   SummariseScores{pieces, a.in(0), summaries});
    loops.for_rows(rows * pieces.in_row, pieces.length,
                   OfPieces{pieces, summaries, a.in(0), a.out(0)});
  }

  Index rows, classes;
  RowPieces pieces;
};

struct SoftmaxGradient : Op {
  // The sum of dy * y over each piece.
  struct Dots {
    static constexpr bool kMayHaveLongRows = true;
    template <class Team>
    LEARNER_KERNEL float dot(Index piece) const {
      const Index start = pieces.start(piece);
      return Team{pieces.size(piece)}.sum(
          [&]<class V>(V, Index i) { return load<V>(dy + start + i) * load<V>(y + start + i); });
    }
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index piece) const {
      const float own = dot<Team>(piece);
      if (team.leads()) dots[piece] = own;
    }
    RowPieces pieces;
    const float *dy, *y;
    float* dots;
  };

  struct Functor : Dots {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& /*team*/, Index piece) const {
      const auto stored = [&]<class V>(V, Index i) {
        return load<V>(dots + pieces.first_of_row(piece) + i);
      };
      const float total = pieces.in_row == 1 ? dot<Team>(piece) : Team{pieces.in_row}.sum(stored);
      const Index start = pieces.start(piece);
      Team{pieces.size(piece)}.each([&]<class V>(V, Index i) {
        store(dx + start + i, (load<V>(dy + start + i) - total) * load<V>(y + start + i));
      });
    }
    float* dx;
  };

  SoftmaxGradient(Index rows, Index classes) : rows(rows), pieces(classes) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    const Dots dots{pieces, a.in(0), a.in(1), reinterpret_cast<float*>(a.scratch)};
    if (pieces.in_row > 1) loops.for_rows(rows * pieces.in_row, pieces.length, dots);
    loops.for_rows(rows * pieces.in_row, pieces.length, Functor{dots, a.out(0)});
  }

  Index rows;
  RowPieces pieces;
};

// The sum of -log(probability of the label) over the rows, divided by the scalar `divisor`.
// `probabilities` is the softmax of `scores`; the gradient goes straight to the scores, where it
// stays exact however small a probability is.
//
// `smoothing` is NVIDIA's, and changes only the gradient: every class has a target of
// smoothing / (classes - 1), and the label's has 1 - smoothing more. `weights` may give a factor
// for each row.
TensorId cross_entropy(Graph& graph, TensorId scores, TensorId probabilities,
                       const CheckedLabels& labels, TensorId divisor, float smoothing,
                       TensorId weights = TensorId::none);

// As in Caffe, a probability of zero gives a finite loss.
LEARNER_KERNEL float surprise(float probability) {
  return -logf(probability < FLT_MIN ? FLT_MIN : probability);
}

struct RowWeights {
  LEARNER_KERNEL float operator[](Index row) const { return values != nullptr ? values[row] : 1; }
  const float* values;
};

// The probabilities that the gradient pulls towards.
struct ClassTargets {
  LEARNER_KERNEL float of(Index column, Index label) const {
    return column == label ? right : wrong;
  }
  float right, wrong;
};
ClassTargets smoothed_targets(Index classes, float smoothing);

struct CrossEntropy : Op {
  enum Input : std::size_t { kProbabilities, kLabels, kDivisor, kWeights, kScores };

  struct Functor {
    static constexpr int kSums = 1;

    LEARNER_KERNEL Sums<float, 1> operator()(Index row) const {
      const Index label = rule.class_of(labels[row]);
      if (label == LabelRule::kNoClass) return {{0}};
      return {{weights[row] * surprise(probabilities[row * rule.classes + label])}};
    }
    LEARNER_KERNEL void finish(const Sums<double, 1>& sums) const {
      *loss = static_cast<float>(sums[0] / *divisor);
    }

    LabelRule rule;
    const float *probabilities, *labels, *divisor;
    RowWeights weights;
    float* loss;
  };

  CrossEntropy(const LabelRule& rule, float smoothing) : rule(rule), smoothing(smoothing) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.reduce_all(
        rule.rows,
        Functor{
            rule, a.in(kProbabilities), a.in(kLabels), a.in(kDivisor), {a.in(kWeights)}, a.out(0)});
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
      dx[i] = label == LabelRule::kNoClass ? 0 : error * (weights[row] * *loss_gradient / *divisor);
    }
    LabelRule rule;
    ClassTargets targets;
    const float *probabilities, *labels, *divisor;
    RowWeights weights;
    const float* loss_gradient;
    float* dx;
  };

  CrossEntropyGradient(const LabelRule& rule, float smoothing)
      : rule(rule), targets(smoothed_targets(rule.classes, smoothing)) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(rule.rows, rule.classes,
              Functor{rule, targets, a.in(0), a.in(1), a.in(2), {a.in(3)}, a.in(4), a.out(0)});
  }

  LabelRule rule;
  ClassTargets targets;
};

// Softmax and CrossEntropy in one, without the tensor of probabilities between them.

// Outputs the loss, and a SoftmaxRow for each row.
struct SoftmaxLoss : Op {
  enum Input : std::size_t { kScores, kLabels, kDivisor, kWeights };

  struct AddUp {
    static constexpr int kSums = 1;

    LEARNER_KERNEL Sums<float, 1> operator()(Index row) const {
      const Index label = rule.class_of(labels[row]);
      if (label == LabelRule::kNoClass) return {{0}};
      return {{weights[row] * surprise(rows[row].probability(scores[row * rule.classes + label]))}};
    }
    LEARNER_KERNEL void finish(const Sums<double, 1>& sums) const {
      *loss = static_cast<float>(sums[0] / *divisor);
    }

    LabelRule rule;
    const float *scores, *labels, *divisor;
    RowWeights weights;
    const SoftmaxRow* rows;
    float* loss;
  };

  SoftmaxLoss(const LabelRule& rule, float smoothing)
      : rule(rule), smoothing(smoothing), whole_rows(rule.classes, 1) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    auto* rows = a.out<SoftmaxRow>(1);
    loops.for_rows(rule.rows, rule.classes, SummariseScores{whole_rows, a.in(kScores), rows});
    loops.reduce_all(
        rule.rows,
        AddUp{
            rule, a.in(kScores), a.in(kLabels), a.in(kDivisor), {a.in(kWeights)}, rows, a.out(0)});
  }

  LabelRule rule;
  float smoothing;
  RowPieces whole_rows;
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
      store(dx + i, label == LabelRule::kNoClass
                        ? V{}
                        : error * (weights[row] * *loss_gradient / *divisor));
    }
    LabelRule rule;
    ClassTargets targets;
    const float *scores, *labels, *divisor;
    RowWeights weights;
    const SoftmaxRow* rows;
    const float* loss_gradient;
    Out dx;
  };

  SoftmaxLossGradient(const LabelRule& rule, float smoothing)
      : rule(rule), targets(smoothed_targets(rule.classes, smoothing)) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(rule.rows, rule.classes,
              Functor{rule,
                      targets,
                      a.in(0),
                      a.in(1),
                      a.in(2),
                      {a.in(3)},
                      a.in<SoftmaxRow>(4),
                      a.in(5),
                      a.outputs[0]});
  }

  LabelRule rule;
  ClassTargets targets;
};

using softmax_kernels = KernelList<Softmax, SoftmaxGradient, CrossEntropy, CrossEntropyGradient,
                                   SoftmaxLoss, SoftmaxLossGradient>;

}  // namespace learner::compiler::ops
