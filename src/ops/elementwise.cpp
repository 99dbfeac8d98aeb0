#include "ops/elementwise.hpp"

#include <numeric>

#include "base/error.hpp"
#include "graph/backward.hpp"
#include "ops/transpose.hpp"

namespace learner::ops {
namespace {

template <class Formula>
concept HasGradient = requires(const Formula formula, Backward& backward) {
  formula.differentiate(backward);
};

template <class Formula>
TensorId elementwise(Graph& graph, Formula formula, std::vector<TensorId> inputs) {
  const Tensor& first = graph[inputs.front()];
  Layout layout = first.layout;
  for (const TensorId input : inputs) {
    if (graph[input].shape != first.shape) {
      fail("its bottoms have shapes {} and {}, which must be equal", to_string(first.shape),
           to_string(graph[input].shape));
    }
    if (graph[input].layout == Layout::channels_last) layout = Layout::channels_last;
  }
  for (TensorId& input : inputs) input = to_layout(graph, input, layout);
  return graph.apply(Elementwise<Formula>(formula, first.count()), std::move(inputs));
}

}  // namespace

template <class Formula>
OpTraits Elementwise<Formula>::traits() const {
  std::vector<std::size_t> inputs(Formula::kInputs);
  std::iota(inputs.begin(), inputs.end(), 0);
  return {.name = Formula::kName,
          .differentiable = HasGradient<Formula>,
          .overwrites = inputs,
          .narrow = {inputs, {0}}};
}

template <class Formula>
void Elementwise<Formula>::differentiate(Backward& backward) const {
  if constexpr (HasGradient<Formula>) formula.differentiate(backward);
}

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

}  // namespace learner::ops
