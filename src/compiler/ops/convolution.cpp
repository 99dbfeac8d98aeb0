#include "compiler/ops/convolution.hpp"

#include <glog/logging.h>

#include <array>

#include "base/error.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::compiler::ops {

TensorId matmul(Graph& graph, TensorId a, bool a_transposed, TensorId b, bool b_transposed) {
  a = to_layout(graph, a, Layout::plain);
  b = to_layout(graph, b, Layout::plain);
  const auto a_end = graph[a].shape.end();
  const auto b_end = graph[b].shape.end();
  Shape shape(graph[a].shape.begin(), a_end - 2);
  const MatMul::Params params{.rows = a_end[a_transposed ? -1 : -2],
                              .columns = b_end[b_transposed ? -2 : -1],
                              .depth = a_end[a_transposed ? -2 : -1],
                              .a_transposed = a_transposed,
                              .b_transposed = b_transposed,
                              .matrices = element_count(shape)};
  CHECK_EQ(params.depth, b_end[b_transposed ? -1 : -2]);
  CHECK_EQ(graph[b].count(), params.matrices * params.depth * params.columns);
  shape.insert(shape.end(), {params.rows, params.columns});
  const TensorId y = graph.add_tensor(shape);
  graph.emit(MatMul(params), {a, b}, {y});
  return y;
}

OpTraits MatMul::traits() const {
  return {.name = "MatMul",
          .differentiable = true,
          .flops = 2.0 * params.matrices * params.rows * params.columns * params.depth,
          .narrow_operands = {{0, 1}, {0}},
          .by_rows = {params.matrices == 1 ? params.rows : 0, {.outputs = {0}}}};
}

void MatMul::differentiate(Backward& backward) const {
  Graph& graph = backward.graph;
  const TensorId a = backward.input(0);
  const TensorId b = backward.input(1);
  const TensorId dy = backward.gradient(0);
  // b is usually the weight; its gradient comes first so that its exchange starts sooner.
  backward.contribute(1, params.b_transposed ? matmul(graph, dy, true, a, params.a_transposed)
                                             : matmul(graph, a, !params.a_transposed, dy, false));
  backward.contribute(0, params.a_transposed ? matmul(graph, b, params.b_transposed, dy, true)
                                             : matmul(graph, dy, false, b, !params.b_transposed));
}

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
    if (out.back() < 1) fail("its pad of {} leaves its top empty", window.pad[axis]);
  }
  const TensorId y = graph.add_tensor(out, Layout::channels_last);
  Convolution::Params params{Convolution::Direction::data, out, w, in, window};
  params.is_deconvolution = true;
  graph.emit(Convolution(params),
             {to_layout(graph, x, Layout::channels_last),
              to_layout(graph, weights, Layout::channels_last)},
             {y});
  return y;
}

OpTraits Convolution::traits() const {
  constexpr std::array kNames{"Convolution", "ConvolutionDataGradient",
                              "ConvolutionWeightGradient"};
  const Shape& image = params.direction == Direction::data ? params.x : params.y;
  return {.name = fmt::format("{}{}{}", kNames.at(static_cast<std::size_t>(params.direction)),
                              params.adds_bias ? "Bias" : "", params.rectifies ? "Relu" : ""),
          .differentiable = params.direction != Direction::weights && !params.adds_bias,
          .flops = 2.0 * element_count(params.y) * element_count(params.w, 1, params.w.size()),
          .narrow_operands = {{0, 1}, {0}},
          .by_rows = {params.direction == Direction::weights ? 0 : element_count(image) / image[1],
                      {.outputs = {0}},
                      false,
                      params.direction == Direction::weights ? 1 : 0}};
}

OpTraits PackFilters::traits() const { return {.name = "PackFilters"}; }

void Convolution::differentiate(Backward& backward) const {
  const auto gradient_of = [&](std::size_t input, Direction direction, std::vector<TensorId> from) {
    Params gradient_params = params;
    gradient_params.direction = direction;
    const TensorId gradient = backward.graph.add_like(backward.input(input));
    backward.graph.emit(Convolution(gradient_params), std::move(from), {gradient});
    backward.contribute(input, gradient);
  };
  const TensorId in = backward.input(0);
  const TensorId out = backward.gradient(0);
  const bool is_forward = params.direction == Direction::forward;
  // The weights come first so that their exchange starts sooner.
  gradient_of(1, Direction::weights, {is_forward ? in : out, is_forward ? out : in});
  gradient_of(0, is_forward ? Direction::data : Direction::forward, {out, backward.input(1)});
}

Convolution::Operands Convolution::operands(const Arguments& arguments) const {
  void* first = arguments.inputs[0].data;
  void* second = arguments.inputs[1].data;
  void* result = arguments.outputs[0].data;
  if (params.direction == Direction::forward) {
    return {first, second, result, params.adds_bias ? arguments.inputs[2].data : nullptr};
  }
  if (params.direction == Direction::data) return {.x = result, .w = second, .y = first};
  return {.x = first, .w = result, .y = second};
}

std::string describe(const Convolution::Params& params) {
  return fmt::format("{} of {} with {} weights", Convolution(params).traits().name,
                     learner::to_string(params.x), learner::to_string(params.w));
}

}  // namespace learner::compiler::ops
