#pragma once

#include "graph/pass_values.hpp"
#include "ops/launch.hpp"

namespace learner::ops {

// The update works on flat buffers, in chunks. No chunk holds values of two parameters.
constexpr Index kChunk = kAlignment / sizeof(float);

// How a blob's norms replace its lr_mult; see ops/trust.hpp.
struct TrustRule {
  enum class Kind { none, lars, larc };

  Kind kind = Kind::none;
  float coefficient = 0;
  bool clips = false;  // The ratio is then a bound on the rate, and not a factor of it.
  bool turbo = false;
};

struct Multipliers {
  float rate, decay;
};

struct UpdateRule {
  float weight_decay = 0;
  bool l1_decay = false;
  float clip_norm = -1;  // Negative: no clipping.
  TrustRule trust = {};
};

// What the update of one step is told by GradientNorm.
struct UpdateGate {
  float norm;    // Of the gradient, averaged over the ranks.
  float factor;  // Turns summed gradients into the clipped mean. 0 means: change nothing.
};

// Inputs: the gradients, the loss and the error flag, all summed over the ranks.
struct GradientNorm : Op {
  struct Form {
    Index count;
    float ranks, passes, clip_norm;
  };

  struct Functor {
    static constexpr int kSums = 1;

    template <class V>
    LEARNER_KERNEL Sums<V, 1> operator()(V /*lanes*/, Index i) const {
      const V gradient = load<V>(gradients + i);
      return {{gradient * gradient}};
    }

    // Caffe clips the sum over the passes, and divides by their number afterwards.
    LEARNER_KERNEL void finish(const Sums<double, 1>& sums) const {
      const float norm = static_cast<float>(sqrt(sums[0])) / form.ranks;
      const bool clips = form.clip_norm >= 0 && norm > form.clip_norm;
      const float factor = (clips ? form.clip_norm / norm : 1) / (form.ranks * form.passes);
      const bool is_sound = norm <= FLT_MAX && fabsf(*loss) <= FLT_MAX && *error_flag == 0;
      *gate = {norm, is_sound ? fmaxf(factor, FLT_MIN) : 0};
    }

    Form form;
    const float *gradients, *loss, *error_flag;
    UpdateGate* gate;
  };

  explicit GradientNorm(const Form& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.reduce_all(form.count, Functor{form, a.in(0), a.in(1), a.in(2), a.out<UpdateGate>(0)});
  }

  Form form;
};

// Inputs: the gradients, each chunk's blob, each blob's Multipliers, the gate and the pass's
// values. Outputs: the weights, the history and, if it is kept, the weights' copy in bf16.
struct SgdUpdate : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index chunk, Index column) const {
      if (gate->factor == 0) return;
      const Index i = chunk * kChunk + column;
      const Multipliers own = multipliers[blobs[chunk]];
      const V weight = load<V>(weights + i);
      const V pull = rule.l1_decay ? select(weight > 0.0F, splat<V>(1),
                                            select(weight < 0.0F, splat<V>(-1), V{}))
                                   : weight;
      const V gradient =
          load<V>(gradients + i) * gate->factor + pull * (rule.weight_decay * own.decay);
      // The rate stays inside the history, as it does in a .solverstate that Caffe wrote.
      const V step = load<V>(history + i) * (pass->size.momentum * pass->size.history_gain) +
                     gradient * (pass->size.rate * own.rate);
      store(history + i, step);
      store(weights + i, weight - step);
      if (narrow_copy != nullptr) store(narrow_copy + i, weight - step);
    }
    UpdateRule rule;
    const float* gradients;
    const std::int32_t* blobs;
    const Multipliers* multipliers;
    const UpdateGate* gate;
    const PassValues* pass;
    float *weights, *history;
    Bf16* narrow_copy;
  };

  SgdUpdate(const UpdateRule& rule, Index chunks) : rule(rule), chunks(chunks) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(
        chunks, kChunk,
        Functor{rule, a.in(0), a.in<std::int32_t>(1), a.in<Multipliers>(2), a.in<UpdateGate>(3),
                a.in<PassValues>(4), a.out(0), a.out(1), a.out<Bf16>(2)});
  }

  UpdateRule rule;
  Index chunks;
};

// sums = keep * sums + the ranks' mean of what the step deposited.
// Inputs: the deposits, each chunk's keep, and the gate.
struct RunningSumUpdate : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index chunk, Index column) const {
      if (gate->factor == 0) return;
      const Index i = chunk * kChunk + column;
      store(sums + i, load<V>(sums + i) * keeps[chunk] + load<V>(deposits + i) / ranks);
    }
    float ranks;
    const float *deposits, *keeps;
    const UpdateGate* gate;
    float* sums;
  };

  RunningSumUpdate(Index chunks, float ranks) : chunks(chunks), ranks(ranks) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(chunks, kChunk, Functor{ranks, a.in(0), a.in(1), a.in<UpdateGate>(2), a.out(0)});
  }

  Index chunks;
  float ranks;
};

using update_kernels = KernelList<GradientNorm, SgdUpdate, RunningSumUpdate>;

}  // namespace learner::ops
