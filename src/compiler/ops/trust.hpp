#pragma once

// LARS and LARC: each blob's learning rate depends on the ratio of its norm to its gradient's. For
// LAMB, the direction of the step takes the gradient's place.

#include "compiler/ops/update.hpp"

namespace learner::compiler::ops {

// A run of chunks, or of pieces.
struct Run {
  std::int32_t first, count;
};

// Sums each piece of a blob separately, so that a large blob occupies the whole device. Inputs:
// each piece's Run of chunks, the weights, the gradients and, only for turbo, the momentum buffer.
// The output has a row for each Sum and a column for each piece.
struct PieceSums : Op {
  static constexpr Index kMostChunks = 64;
  enum Sum { kWeightsSquared, kGradientsSquared, kHistorySquared, kGradientsTimesHistory, kSums };

  struct Functor {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& /*team*/, Index piece) const {
      const Team team{runs[piece].count * kChunk};
      const Index start = runs[piece].first * kChunk;
      const auto dot = [&](Sum row, const float* a, const float* b) {
        const float sum = team.sum(
            [&]<class V>(V, Index i) { return load<V>(a + start + i) * load<V>(b + start + i); });
        if (team.leads()) sums[row * pieces + piece] = sum;
      };
      dot(kWeightsSquared, weights, weights);
      dot(kGradientsSquared, gradients, gradients);
      if (history == nullptr) return;
      dot(kHistorySquared, history, history);
      dot(kGradientsTimesHistory, gradients, history);
    }
    Index pieces;
    const Run* runs;
    const float *weights, *gradients, *history;
    float* sums;
  };

  explicit PieceSums(Index pieces) : pieces(pieces) {}
  OpTraits traits() const override;
  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.for_rows(pieces, kMostChunks * kChunk,
                   Functor{pieces, a.in<Run>(0), a.in(1), a.in(2), a.in(3), a.out(0)});
  }

  Index pieces;
};

// Inputs: each blob's Run of pieces, the pieces' sums, the blobs' Multipliers, the gate and the
// pass's values. Outputs: the Multipliers for this step, and for turbo each blob's running mean of
// the cosine between its gradient and its momentum buffer.
struct TrustRates : Op {
  struct Functor {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& /*team*/, Index blob) const {
      if (gate->factor == 0) return;
      const Team team{runs[blob].count};
      const auto total = [&](PieceSums::Sum row) -> double {
        const float* parts = sums + row * pieces + runs[blob].first;
        return team.sum([&]<class V>(V, Index i) { return load<V>(parts + i); });
      };
      const double summed_norm = sqrt(total(PieceSums::kGradientsSquared));
      const double weight_norm = sqrt(total(PieceSums::kWeightsSquared));
      const Multipliers own = given[blob];
      if (rule.trust.kind == TrustRule::Kind::lamb) {
        const bool adapts =
            rule.weight_decay * own.decay != 0 && weight_norm > 0 && summed_norm > 0;
        const double ratio = adapts ? weight_norm / summed_norm : 1;
        if (team.leads()) chosen[blob] = {own.rate * static_cast<float>(ratio), own.decay};
        return;
      }
      double ratio = trust(weight_norm, summed_norm * gate->factor);
      const double norms =
          cosines == nullptr ? 0 : summed_norm * sqrt(total(PieceSums::kHistorySquared));
      const double cosine = norms > 0 ? total(PieceSums::kGradientsTimesHistory) / norms : 0;
      if (!team.leads()) return;
      if (cosines != nullptr) {
        cosines[blob] = static_cast<float>(0.95 * cosines[blob] + 0.05 * cosine);
        ratio -= 0.9 * cosines[blob];
      }
      ratio = fmax(ratio, 0.0);
      if (rule.trust.clips) ratio = ratio < pass->size.rate ? ratio / pass->size.rate : 1;
      chosen[blob] = {own.rate > 0 ? static_cast<float>(ratio) : own.rate, own.decay};
    }
    LEARNER_KERNEL double trust(double weights, double gradients) const {
      if (weights == 0 || gradients == 0) return 1;
      const double scaled = rule.trust.coefficient * weights;
      return rule.trust.kind == TrustRule::Kind::lars
                 ? scaled / (gradients + rule.weight_decay * weights)
                 : (1 - double{pass->size.momentum}) * scaled / gradients;
    }
    UpdateRule rule;
    Index pieces;
    const Run* runs;
    const float* sums;
    const Multipliers* given;
    const UpdateGate* gate;
    const PassValues* pass;
    Multipliers* chosen;
    float* cosines;
  };

  TrustRates(const UpdateRule& rule, Index blobs, Index pieces)
      : rule(rule), blobs(blobs), pieces(pieces) {}
  OpTraits traits() const override;
  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.for_rows(
        blobs, divide_up(pieces, blobs),
        Functor{rule, pieces, a.in<Run>(0), a.in(1), a.in<Multipliers>(2), a.in<UpdateGate>(3),
                a.in<PassValues>(4), a.out<Multipliers>(0), a.out(1)});
  }

  UpdateRule rule;
  Index blobs, pieces;
};

using trust_kernels = KernelList<PieceSums, TrustRates>;

}  // namespace learner::compiler::ops
