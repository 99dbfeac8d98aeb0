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
    floored_log,  // Of x, or of a if that is larger.
    elu,          // Down to -a.
    swish,        // x * sigmoid(a * x)
    clip,         // From a to b.
    relu6,        // A clip from 0 to 6 that has no slope at its ends.
    mish,         // x * tanh(softplus(x))
    power,        // x ^ a; b is (-1) ^ a.
    above,        // 1 if x > a, or else 0.
    differs,      // 1 unless x is a.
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
      case Kind::swish:
        return x * sigmoid(x * a);
      case Kind::clip:
        return select(x < a, splat<V>(a), select(x > b, splat<V>(b), x));
      case Kind::relu6:
        return select(x < 0.0F, V{}, select(x > 6.0F, splat<V>(6), x));
      case Kind::mish:
        return x * tanh_of_softplus(x);
      case Kind::power:
        return any_power(x, a, b);
      case Kind::above:
        return select(x > a, splat<V>(1), V{});
      default:
        return select(equal(x, a), V{}, splat<V>(1));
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
        return select(v > 0.0F, splat<V>(1), select(v < 0.0F, splat<V>(-1), V{}));
      case Kind::softplus:
        return sigmoid(v);
      case Kind::log:
        return 1.0F / v;
      case Kind::floored_log:
        return 1.0F / select(v < a, splat<V>(a), v);
      case Kind::elu:
        return select(v > 0.0F, splat<V>(1), exponential(v) * a);
      case Kind::swish: {
        const V gate = sigmoid(v * a);
        return gate + gate * (1.0F - gate) * v * a;
      }
      case Kind::clip:
        return select(v < a, V{}, select(v > b, V{}, splat<V>(1)));
      case Kind::relu6:
        return select(v > 0.0F, select(v < 6.0F, splat<V>(1), V{}), V{});
      case Kind::mish: {
        const V gate = tanh_of_softplus(v);
        return gate + v * (1.0F - gate * gate) * sigmoid(v);
      }
      case Kind::power:
        return any_power(v, a - 1, -b) * a;
      default:
        return V{};
    }
  }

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
  UnaryOp unary;
};

TensorId unary(Graph& graph, TensorId x, const UnaryOp& formula);
TensorId power(Graph& graph, TensorId x, float exponent);

using unary_kernels = KernelList<Elementwise<UnaryOp>, Elementwise<UnaryGradient>>;

}  // namespace learner::compiler::ops
