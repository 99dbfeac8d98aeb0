#include "ops/convolution.hpp"

#include <array>

#include "base/error.hpp"
#include "graph/backward.hpp"
#include "ops/transpose.hpp"

namespace learner::ops {

TensorId convolution(Graph& graph, TensorId x, TensorId weights, const ConvolutionWindow& window) {
  const Shape& in = graph[x].shape;
  const Shape& w = graph[weights].shape;
  Shape out{in[0], w[0]};
  for (std::size_t axis = 0; axis + 2 < in.size(); ++axis) {
    const Index extent = window.dilation[axis] * (w[axis + 2] - 1) + 1;
    const Index padded = in[axis + 2] + 2 * window.pad[axis];
    if (padded < extent) {
      fail("its kernel spans {} values, but its bottom of shape {} has only {} with padding",
           extent, learner::to_string(in), padded);
    }
    out.push_back((padded - extent) / window.stride[axis] + 1);
  }
  const TensorId y = graph.add_tensor(out, Layout::channels_last);
  graph.emit(Convolution({Convolution::Direction::forward, in, w, out, window}),
             {to_layout(graph, x, Layout::channels_last),
              to_layout(graph, weights, Layout::channels_last)},
             {y});
  return y;
}

TensorId deconvolution(Graph& graph, TensorId x, TensorId weights,
                       const ConvolutionWindow& window) {
  const Shape& in = graph[x].shape;
  const Shape& w = graph[weights].shape;
  Shape out{in[0], w[1] * window.groups};
  for (std::size_t axis = 0; axis + 2 < in.size(); ++axis) {
    const Index extent = window.dilation[axis] * (w[axis + 2] - 1) + 1;
    out.push_back(window.stride[axis] * (in[axis + 2] - 1) + extent - 2 * window.pad[axis]);
    if (out.back() < 1) fail("its pad of {} leaves nothing of its top", window.pad[axis]);
  }
  const TensorId y = graph.add_tensor(out, Layout::channels_last);
  graph.emit(Convolution({Convolution::Direction::data, out, w, in, window}),
             {to_layout(graph, x, Layout::channels_last),
              to_layout(graph, weights, Layout::channels_last)},
             {y});
  return y;
}

OpTraits Convolution::traits() const {
  constexpr std::array kNames{"Convolution", "ConvolutionDataGradient",
                              "ConvolutionWeightGradient"};
  return {.name = fmt::format("{}{}{}", kNames.at(static_cast<std::size_t>(form.direction)),
                              form.adds_bias ? "Bias" : "", form.rectifies ? "Relu" : ""),
          .differentiable = form.direction != Direction::weights && !form.adds_bias,
          .flops = 2.0 * element_count(form.y) * element_count(form.w, 1, form.w.size()),
          .narrow = {{0, 1}, {0}}};
}

void Convolution::differentiate(Backward& backward) const {
  const auto gradient_of = [&](std::size_t input, Direction direction, std::vector<TensorId> from) {
    Form gradient_form = form;
    gradient_form.direction = direction;
    const TensorId gradient = backward.graph.add_like(backward.input(input));
    backward.graph.emit(Convolution(gradient_form), std::move(from), {gradient});
    backward.contribute(input, gradient);
  };
  const TensorId in = backward.input(0);
  const TensorId out = backward.gradient(0);
  const bool is_forward = form.direction == Direction::forward;
  // The weights come first so that their exchange starts sooner.
  gradient_of(1, Direction::weights, {is_forward ? in : out, is_forward ? out : in});
  gradient_of(0, is_forward ? Direction::data : Direction::forward, {out, backward.input(1)});
}

Convolution::Operands Convolution::operands(const Arguments& arguments) const {
  void* first = arguments.inputs[0].data;
  void* second = arguments.inputs[1].data;
  void* result = arguments.outputs[0].data;
  if (form.direction == Direction::forward) {
    return {first, second, result, form.adds_bias ? arguments.inputs[2].data : nullptr};
  }
  if (form.direction == Direction::data) return {.x = result, .w = second, .y = first};
  return {.x = first, .w = result, .y = second};
}

std::string to_string(const Convolution::Form& form) {
  return fmt::format("{} of {} with {} weights", Convolution(form).traits().name,
                     learner::to_string(form.x), learner::to_string(form.w));
}

}  // namespace learner::ops
