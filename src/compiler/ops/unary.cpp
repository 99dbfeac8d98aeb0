#include "compiler/ops/unary.hpp"

#include "compiler/ops/elementwise_rules.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::compiler::ops {

TensorId unary(Graph& graph, TensorId x, const UnaryOp& formula) {
  const bool is_flat = formula.kind >= UnaryOp::Kind::above;
  return elementwise(graph, formula, {is_flat ? stop_gradient(graph, x) : x});
}

TensorId power(Graph& graph, TensorId x, float exponent) {
  if (exponent == 0) return linear(graph, x, 0, 1);
  if (exponent == 1) return x;
  return unary(graph, x, {UnaryOp::Kind::power, exponent, std::pow(-1.0F, exponent)});
}

void UnaryOp::differentiate(Backward& backward) const {
  const TensorId value = kind <= Kind::inverse_deviation ? backward.output(0) : backward.input(0);
  backward.contribute(
      0, elementwise(backward.graph, UnaryGradient{*this}, {backward.gradient(0), value}));
}

template struct Elementwise<UnaryOp>;
template struct Elementwise<UnaryGradient>;

}  // namespace learner::compiler::ops
