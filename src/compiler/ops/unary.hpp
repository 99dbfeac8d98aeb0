#pragma once

// Functions of one value. They share one kernel, whose branch always goes the same way.

#include "compiler/ops/elementwise.hpp"

namespace learner::compiler::ops {

template <class V>
LEARNER_KERNEL V magnitude(V x) {
  return select(x < 0.0F, 0.0F - x, x);
}

template <class V>
LEARNER_KERNEL V sigmoid(V x) {
  return 1.0F / (1.0F + exponential(0.0F - x));
}

template <class V>
LEARNER_KERNEL V hyperbolic_tangent(V x) {
  const V square = x * x;
  // Near 0, the difference would lose most of its digits.
  const V series = x + x * square * (square * (2.0F / 15 - square * (17.0F / 315)) - 1.0F / 3);
  return select(square < 0.04F, series, sigmoid(x * 2.0F) * 2.0F - 1.0F);
}

// ln(1 + e^-|x|), by which softplus exceeds a ReLU.
template <class V>
LEARNER_KERNEL V softplus_excess(V x) {
  return logarithm(1.0F + exponential(0.0F - magnitude(x)));
}

// Uses a single exponential. The result is 1 for x >= 20.
template <class V>
LEARNER_KERNEL V tanh_of_softplus(V x) {
  const V power = exponential(select(x > 20.0F, splat<V>(20), x));
  const V excess = power * (power + 2.0F);
  return excess / (excess + 2.0F);
}

template <class V>
LEARNER_KERNEL V clamped(V x, float low, float high) {
  const V lowest = splat<V>(low);
  const V highest = splat<V>(high);
  const V raised = select(lowest > x, lowest, x);
  return select(highest < raised, highest, raised);
}

// A function that rises from 0 to 1, and its derivative.
template <class V>
struct Gate {
  V value, slope;
};

// The normal distribution's, to within 1e-7 (Abramowitz and Stegun, 26.2.17).
template <class V>
LEARNER_KERNEL Gate<V> normal_gate(V x) {
  const V density = power_of_two(x * x * -0.72134752F) * 0.39894228F;
  const V t = 1.0F / (magnitude(x) * 0.2316419F + 1.0F);
  const V tail = density * t *
                 ((((t * 1.330274429F - 1.821255978F) * t + 1.781477937F) * t - 0.356563782F) * t +
                  0.319381530F);
  return {select(x < 0.0F, tail, 1.0F - tail), density};
}

// Its usual approximation by a hyperbolic tangent.
template <class V>
LEARNER_KERNEL Gate<V> cubic_gate(V x) {
  constexpr float kLinear = 1.59576912F;
  constexpr float kCubic = kLinear * 0.044715F;
  const V value = sigmoid(x * (x * x * kCubic + kLinear));
  return {value, value * (1.0F - value) * (x * x * (3 * kCubic) + kLinear)};
}

template <class V>
LEARNER_KERNEL V any_logarithm(V x) {
  const V of_the_rest = select(equal(x, 0), splat<V>(-INFINITY), splat<V>(NAN));
  return select(x > 0.0F, select(x > FLT_MAX, x, logarithm(x)), of_the_rest);
}

// `of_minus_one` is (-1) ^ exponent, or NaN. The exponent is not 0.
template <class V>
LEARNER_KERNEL V any_power(V x, float exponent, float of_minus_one) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  const V size = exponential(any_logarithm(magnitude(x)) * exponent);
  return select(x < 0.0F, size * of_minus_one, size);
}

struct UnaryOp {
  enum class Kind {
    sigmoid,
    tanh,
    exp,
    inverse_deviation,  // 1 / (sqrt(x) + a)
    abs,
    softplus,
    log,
    floored_log,   // Of x, or of a if that is larger.
    elu,           // Down to -a.
    swish,         // x * sigmoid(a * x)
    clip,          // From a to b.
    relu6,         // A clip that has no slope at its ends.
    hard_sigmoid,  // a * x + b, clipped from 0 to 1.
    hard_swish,    // x times that.
    gelu,
    cubic_gelu,
    mish,     // x * tanh(softplus(x))
    power,    // x ^ a; b is (-1) ^ a.
    above,    // 1 if x > a, or else 0.
    differs,  // 1 unless x is a.
  };

  static constexpr const char* kName = "Unary";
  static constexpr int kInputs = 1;

  template <class V>
  LEARNER_KERNEL V operator()(V x) const {
    switch (kind) {
      case Kind::sigmoid:
        return sigmoid(x);
      case Kind::tanh:
        return hyperbolic_tangent(x);
      case Kind::exp:
        return exponential(x);
      case Kind::inverse_deviation:
        return 1.0F / (square_root(x) + a);
      case Kind::abs:
        return magnitude(x);
      case Kind::softplus:
        return select(x < 0.0F, V{}, x) + softplus_excess(x);
      case Kind::log:
        return any_logarithm(x);
      case Kind::floored_log:
        return any_logarithm(select(x < a, splat<V>(a), x));
      case Kind::elu:
        return select(x > 0.0F, x, (exponential(x) - 1.0F) * a);
      case Kind::power:
        return any_power(x, a, b);
      case Kind::above:
        return select(x > a, splat<V>(1), V{});
      case Kind::differs:
        return select(equal(x, a), V{}, splat<V>(1));
      default:
        return activation(x);
    }
  }

  // For the first four kinds, `v` is the output, so their input need not be kept.
  template <class V>
  LEARNER_KERNEL V slope(V v) const {
    switch (kind) {
      case Kind::sigmoid:
        return v * (1.0F - v);
      case Kind::tanh:
        return 1.0F - v * v;
      case Kind::exp:
        return v;
      // It leaves out `a`, as Caffe does, and so is finite at 0.
      case Kind::inverse_deviation:
        return select(v > 1e12F, splat<V>(1e36F), v * v * v) * -0.5F;
      case Kind::abs:
        return sign_of(v);
      case Kind::softplus:
        return sigmoid(v);
      case Kind::log:
        return 1.0F / v;
      case Kind::floored_log:
        return 1.0F / select(v < a, splat<V>(a), v);
      case Kind::elu:
        return select(v > 0.0F, splat<V>(1), exponential(v) * a);
      case Kind::power:
        return any_power(v, a - 1, -b) * a;
      default:
        return kind >= Kind::above ? V{} : activation_slope(v);
    }
  }

  // The kinds that usually follow a BatchNorm. An Affine can apply these itself.
  bool is_activation() const { return kind >= Kind::swish && kind <= Kind::mish; }

  template <class V>
  LEARNER_KERNEL V swish_divisor(V x) const {
    return 1.0F + power_of_two(x * (a * -1.44269504F));
  }

  template <class V>
  LEARNER_KERNEL V activation(V x) const {
    if (kind == Kind::swish) return x / swish_divisor(x);
    if (kind == Kind::mish) return x * tanh_of_softplus(x);
    if (kind == Kind::gelu) return x * normal_gate(x).value;
    if (kind == Kind::cubic_gelu) return x * cubic_gate(x).value;
    if (kind <= Kind::relu6) return clamped(x, a, b);
    const V gate = clamped(x * a + b, 0, 1);
    return kind == Kind::hard_swish ? x * gate : gate;
  }

  template <class V>
  LEARNER_KERNEL V activation_slope(V x) const {
    return clamps() ? clamp_slope(x) : smooth_slope(x);
  }

  LEARNER_KERNEL bool clamps() const { return kind == Kind::relu6 || kind == Kind::clip; }

  template <class V>
  LEARNER_KERNEL V clamp_slope(V x) const {
    if (kind == Kind::relu6) return select(x > a, select(x < b, splat<V>(1), V{}), V{});
    return select(x < a, V{}, select(x > b, V{}, splat<V>(1)));
  }

  template <class V>
  LEARNER_KERNEL V smooth_slope(V x) const {
    if (kind == Kind::swish) {
      const V gate = 1.0F / swish_divisor(x);
      return gate + gate * (x * a) * (1.0F - gate);
    }
    if (kind == Kind::hard_sigmoid || kind == Kind::hard_swish) {
      const V gate = x * a + b;
      const bool is_swish = kind == Kind::hard_swish;
      const V inside = is_swish ? gate + x * a : splat<V>(a);
      return select(gate > 0.0F, select(gate < 1.0F, inside, splat<V>(is_swish ? 1 : 0)), V{});
    }
    if (kind != Kind::mish) {
      const Gate<V> gate = kind == Kind::gelu ? normal_gate(x) : cubic_gate(x);
      return gate.value + x * gate.slope;
    }
    const V gate = tanh_of_softplus(x);
    return gate + x * (1.0F - gate * gate) * sigmoid(x);
  }

  // The function or its slope is unbounded.
  bool has_wide_range() const {
    return kind == Kind::exp || kind == Kind::inverse_deviation || kind == Kind::log ||
           kind == Kind::floored_log || kind == Kind::power;
  }

  bool operator==(const UnaryOp&) const = default;

  void differentiate(Backward& backward) const;

  Kind kind;
  float a = 0, b = 0;
};

struct UnaryGradient {
  static constexpr const char* kName = "UnaryGradient";
  static constexpr int kInputs = 2;
  template <class V>
  LEARNER_KERNEL V operator()(V dy, V value) const {
    return dy * unary.slope(value);
  }
  bool has_wide_range() const { return unary.has_wide_range(); }
  UnaryOp unary;
};

TensorId unary(Graph& graph, TensorId x, const UnaryOp& formula);
TensorId power(Graph& graph, TensorId x, float exponent);

using unary_kernels = KernelList<Elementwise<UnaryOp>, Elementwise<UnaryGradient>>;

}  // namespace learner::compiler::ops
