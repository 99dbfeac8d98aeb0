#pragma once

#include "compiler/graph/op.hpp"
#include "compiler/ops/lane_math.hpp"
#include "compiler/ops/loops.hpp"
#include "compiler/ops/loss_scale.hpp"

namespace learner::compiler::ops {

// The update works on flat buffers, in chunks. No chunk holds values of two parameters.
constexpr Index kChunk = kAlignment / sizeof(float);

// How a blob's norms replace its lr_mult; see compiler/ops/trust.hpp.
struct TrustRule {
  enum class Kind { none, lars, larc, lamb };

  Kind kind = Kind::none;
  float coefficient = 0;
  bool clips = false;  // The ratio then caps the learning rate instead of scaling it.
  bool turbo = false;
};

struct Multipliers {
  float rate, decay;
};

// The optimizer: how a step is computed from the gradient and the optimizer state.
struct Descent {
  enum class Method { sgd, nesterov, adagrad, rmsprop, adadelta, adam, adamw, lamb };

  // The names of the optimizer state's values for each weight. Methods with the same names can
  // resume from each other's snapshots.
  std::vector<std::string> slots() const;
  int histories() const { return static_cast<int>(slots().size()); }

  Method method = Method::sgd;
  float delta = 0;         // Prevents a division by zero.
  float square_decay = 0;  // The decay of RMSProp's or Adam's mean square.
};

struct UpdateRule {
  float weight_decay = 0;
  bool l1_decay = false;
  float clip_norm = -1;  // Negative: no clipping.
  TrustRule trust = {};
  Descent descent = {};
  bool averages = false;  // Whether it keeps a moving average of the weights.
};

// What GradientNorm passes to the update of one step.
struct UpdateGate {
  float norm;    // The norm of the mean gradient over the ranks. Infinite once a step has failed.
  float factor;  // Turns summed gradients into the clipped mean. 0 means: change nothing.
};

// Inputs: the gradients, the loss and the error flag, all summed over the ranks. Outputs: the gate
// and, if there is one, the LossScale. The gate starts as zeros. Once a step has failed it stays
// closed, because the host finds out only after it has launched another step. Gradients that
// overflow under a loss scale close it for that step alone.
struct GradientNorm : Op {
  struct Params {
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
      const float scale = loss_scale != nullptr ? loss_scale->factor : 1;
      const float norm = static_cast<float>(sqrt(sums[0])) / params.ranks / scale;
      const bool has_loss = fabsf(*loss) <= FLT_MAX && *error_flag == 0 && gate->norm <= FLT_MAX;
      if (!(has_loss && norm <= FLT_MAX)) {
        const bool skips = has_loss && loss_scale != nullptr && loss_scale->back_off();
        *gate = {skips ? 0 : INFINITY, 0};
        return;
      }
      const bool clips = params.clip_norm >= 0 && norm > params.clip_norm;
      const float factor = (clips ? params.clip_norm / norm : 1) / (params.ranks * params.passes);
      *gate = {norm, fmaxf(factor / scale, FLT_MIN)};
      if (loss_scale != nullptr) loss_scale->advance(norm * scale);
    }

    Params params;
    const float *gradients, *loss, *error_flag;
    UpdateGate* gate;
    LossScale* loss_scale;
  };

  explicit GradientNorm(const Params& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.reduce_all(params.count, Functor{params, a.in(0), a.in(1), a.in(2), a.out<UpdateGate>(0),
                                           a.out<LossScale>(1)});
  }

  Params params;
};

// Inputs: the gradients, each chunk's blob, each blob's Multipliers, the gate and the pass's
// values. Outputs: the weights, the first buffer of optimizer state and, if they are kept, the
// weights' narrow copy and the second buffer.
//
// LAMB needs the norm of each blob's step before it can take it, so it runs twice. The first time,
// it has a last output, which gets the direction of the step instead of the weights changing. The
// second time, that direction is its first input.
struct SgdUpdate : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index chunk, Index column) const {
      if (gate->factor == 0) return;
      const Index i = chunk * kChunk + column;
      const Multipliers own = multipliers[blobs[chunk]];
      const V weight = load<V>(weights + i);
      const float rate = pass->size.rate * own.rate;
      if (directions != nullptr) return store(directions + i, step_for(i, weight, own.decay, 1));
      const V step = rule.descent.method == Descent::Method::lamb
                         ? load<V>(gradients + i) * rate
                         : step_for(i, weight, own.decay, rate);
      store(weights + i, weight - step);
      if (narrow_copy) store(narrow_copy + i, weight - step);
    }

    template <class V>
    LEARNER_KERNEL V step_for(Index i, V weight, float decay_multiplier, float rate) const {
      const V pull = rule.l1_decay ? sign_of(weight) : weight;
      const V decay = pull * (rule.weight_decay * decay_multiplier);
      const V gradient = load<V>(gradients + i) * gate->factor;
      return rule.descent.method >= Descent::Method::adamw
                 ? descend(i, gradient, rate) + decay * rate
                 : descend(i, gradient + decay, rate);
    }

    // Updates a running mean, and returns it.
    template <class V>
    LEARNER_KERNEL static V blend(float* mean, float keep, V added) {
      const V next = load<V>(mean) * keep + added;
      store(mean, next);
      return next;
    }

    // The optimizer state has the same meaning as in a .solverstate that Caffe wrote.
    template <class V>
    LEARNER_KERNEL V descend(Index i, V gradient, float rate) const {
      using Method = Descent::Method;
      const Descent& d = rule.descent;
      const float momentum = pass->size.momentum;
      if (d.method <= Method::nesterov) {
        const float keep = momentum * pass->size.history_gain;
        const V velocity = blend(history + i, keep, gradient * rate);
        return d.method == Method::sgd ? velocity : velocity * momentum + gradient * rate;
      }
      const V square = gradient * gradient;
      if (d.method <= Method::rmsprop) {
        const V squares = d.method == Method::adagrad
                              ? blend(history + i, 1, square)
                              : blend(history + i, d.square_decay, square * (1 - d.square_decay));
        return gradient * rate / (square_root(squares) + d.delta);
      }
      if (d.method == Method::adadelta) {
        const V squares = blend(history + i, momentum, square * (1 - momentum));
        const V step =
            gradient * square_root((load<V>(second_history + i) + d.delta) / (squares + d.delta));
        blend(second_history + i, momentum, step * step * (1 - momentum));
        return step * rate;
      }
      const V mean = blend(history + i, momentum, gradient * (1 - momentum));
      const V squares = blend(second_history + i, d.square_decay, square * (1 - d.square_decay));
      return mean * (rate * pass->size.correction) / (square_root(squares) + d.delta);
    }
    UpdateRule rule;
    const float* gradients;
    const std::int32_t* blobs;
    const Multipliers* multipliers;
    const UpdateGate* gate;
    const PassValues* pass;
    float *weights, *history;
    Out narrow_copy;
    float *second_history, *directions;
  };

  SgdUpdate(const UpdateRule& rule, Index chunks) : rule(rule), chunks(chunks) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(
        chunks, kChunk,
        Functor{rule, a.in(0), a.in<std::int32_t>(1), a.in<Multipliers>(2), a.in<UpdateGate>(3),
                a.in<PassValues>(4), a.out(0), a.out(1), a.outputs[2], a.out(3), a.out(4)});
  }

  UpdateRule rule;
  Index chunks;
};

// sums = keep * sums + the ranks' mean of what the step accumulated. Inputs: the accumulated
// values, each chunk's keep, and the gate.
struct RunningSumUpdate : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index chunk, Index column) const {
      if (gate->factor == 0) return;
      const Index i = chunk * kChunk + column;
      store(sums + i, load<V>(sums + i) * keeps[chunk] + load<V>(accumulations + i) / ranks);
    }
    float ranks;
    const float *accumulations, *keeps;
    const UpdateGate* gate;
    float* sums;
  };

  RunningSumUpdate(Index chunks, float ranks) : chunks(chunks), ranks(ranks) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(chunks, kChunk, Functor{ranks, a.in(0), a.in(1), a.in<UpdateGate>(2), a.out(0)});
  }

  Index chunks;
  float ranks;
};

// Moves an average towards the weights. Inputs: the weights, the gate and the pass's values.
struct AverageUpdate : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      if (gate->factor == 0) return;
      const V before = load<V>(average + i);
      store(average + i, before + (load<V>(weights + i) - before) * (1 - pass->size.average_decay));
    }
    const float* weights;
    const UpdateGate* gate;
    const PassValues* pass;
    float* average;
  };

  explicit AverageUpdate(Index count) : count(count) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.map(count, Functor{a.in(0), a.in<UpdateGate>(1), a.in<PassValues>(2), a.out(0)});
  }

  Index count;
};

using update_kernels = KernelList<GradientNorm, SgdUpdate, RunningSumUpdate, AverageUpdate>;

}  // namespace learner::compiler::ops
