#include "ops/curve.hpp"

#include "ops/elementwise_rules.hpp"
#include "ops/view.hpp"

namespace learner::ops {

TensorId curve(Graph& graph, TensorId x, const Curve& formula) {
  const bool is_flat = formula.kind >= Curve::Kind::above;
  return elementwise(graph, formula, {is_flat ? stop_gradient(graph, x) : x});
}

TensorId power(Graph& graph, TensorId x, float exponent) {
  if (exponent == 0) return linear(graph, x, 0, 1);
  if (exponent == 1) return x;
  return curve(graph, x, {Curve::Kind::power, exponent, std::pow(-1.0F, exponent)});
}

void Curve::differentiate(Backward& backward) const {
  const TensorId value = kind <= Kind::inverse_deviation ? backward.output(0) : backward.input(0);
  backward.contribute(
      0, elementwise(backward.graph, CurveGradient{*this}, {backward.gradient(0), value}));
}

template struct Elementwise<Curve>;
template struct Elementwise<CurveGradient>;

}  // namespace learner::ops
