#include "compiler/ops/elementwise.hpp"

#include "compiler/ops/elementwise_rules.hpp"

namespace learner::compiler::ops {

TensorId add(Graph& graph, TensorId a, TensorId b, float a_factor, float b_factor) {
  return elementwise(graph, Add{a_factor, b_factor}, {a, b});
}

void Add::differentiate(Backward& backward) const {
  backward.contribute(0, linear(backward.graph, backward.gradient(0), a_factor));
  backward.contribute(1, linear(backward.graph, backward.gradient(0), b_factor));
}

TensorId multiply(Graph& graph, TensorId a, TensorId b) {
  return elementwise(graph, Multiply{}, {a, b});
}

void Multiply::differentiate(Backward& backward) {
  backward.contribute(0, multiply(backward.graph, backward.gradient(0), backward.input(1)));
  backward.contribute(1, multiply(backward.graph, backward.gradient(0), backward.input(0)));
}

TensorId maximum(Graph& graph, TensorId a, TensorId b) {
  return elementwise(graph, Maximum{}, {a, b});
}

void Maximum::differentiate(Backward& backward) {
  const std::vector<TensorId> inputs{backward.gradient(0), backward.input(0), backward.input(1)};
  backward.contribute(0, elementwise(backward.graph, MaximumGradient{.of_b = false}, inputs));
  backward.contribute(1, elementwise(backward.graph, MaximumGradient{.of_b = true}, inputs));
}

TensorId relu(Graph& graph, TensorId x, float negative_slope) {
  return elementwise(graph, Relu{negative_slope}, {x});
}

void Relu::differentiate(Backward& backward) const {
  // Where the output shows the input's sign, the input need not be kept.
  const TensorId sign = negative_slope >= 0 ? backward.output(0) : backward.input(0);
  backward.contribute(
      0, elementwise(backward.graph, ReluGradient{negative_slope}, {backward.gradient(0), sign}));
}

TensorId linear(Graph& graph, TensorId x, float factor, float shift) {
  return factor == 1 && shift == 0 ? x : elementwise(graph, Linear{factor, shift}, {x});
}

void Linear::differentiate(Backward& backward) const {
  backward.contribute(0, linear(backward.graph, backward.gradient(0), factor));
}

TensorId positive_power(Graph& graph, TensorId x, float exponent) {
  return elementwise(graph, PositivePower{exponent}, {x});
}

void PositivePower::differentiate(Backward& backward) const {
  Graph& graph = backward.graph;
  const TensorId slope =
      linear(graph, positive_power(graph, backward.input(0), exponent - 1), exponent);
  backward.contribute(0, multiply(graph, backward.gradient(0), slope));
}

template struct Elementwise<Add>;
template struct Elementwise<Multiply>;
template struct Elementwise<Maximum>;
template struct Elementwise<MaximumGradient>;
template struct Elementwise<Relu>;
template struct Elementwise<ReluGradient>;
template struct Elementwise<Linear>;
template struct Elementwise<PositivePower>;

}  // namespace learner::compiler::ops
