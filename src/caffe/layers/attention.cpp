// Layers that multiply two bottoms as matrices.

#include <cmath>

#include "caffe/layers/layer.hpp"
#include "compiler/ops/broadcasting.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/convolution.hpp"
#include "compiler/ops/elementwise.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/softmax.hpp"

namespace learner::caffe {
namespace {

// The axes before a stack's matrices.
Shape stack_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape stacked(Shape stack, const Shape& of) {
  stack.insert(stack.end(), of.end() - 2, of.end());
  return stack;
}

void matmul_layer(Layer& layer) {
  const caffe::MatMulParameter& param = layer.param().matmul_param();
  Graph& graph = layer.graph();
  const Shape& a = layer.shape(0);
  const Shape& b = layer.shape(1);
  const Index a_depth = param.transpose_a() ? -2 : -1;
  const Index b_depth = param.transpose_b() ? -1 : -2;
  if (a.size() < 2 || b.size() < 2 || a.end()[a_depth] != b.end()[b_depth]) {
    fail("its bottoms of shapes {} and {} do not end in matrices that can be multiplied",
         to_string(a), to_string(b));
  }
  layer.axis("bottom", a_depth);
  const Shape stack = ops::common_shape(stack_of(a), stack_of(b));
  if (element_count(stack_of(b)) == 1 && !param.transpose_a()) {
    // One matrix for the whole stack takes a single large product.
    const TensorId rows =
        ops::reshape(graph, layer.bottom(0), {element_count(a) / a.back(), a.back()});
    const TensorId y =
        ops::matmul(graph, rows, false, ops::reshape(graph, layer.bottom(1), stacked({}, b)),
                    param.transpose_b());
    return layer.add_top(ops::reshape(graph, y, stacked(stack, {a.end()[-2], graph[y].shape[1]})));
  }
  const TensorId left = ops::expand(graph, layer.bottom(0), stacked(stack, a));
  const TensorId right = ops::expand(graph, layer.bottom(1), stacked(stack, b));
  layer.add_top(ops::matmul(graph, left, param.transpose_a(), right, param.transpose_b()));
}

TensorId swap_tokens_and_heads(Graph& graph, TensorId x) {
  return ops::permute(graph, x, {0, 2, 1, 3});
}

// From N x tokens x channels to N x heads x tokens x the channels of a head.
TensorId with_heads_apart(Graph& graph, TensorId x, Index heads) {
  const Shape& shape = graph[x].shape;
  if (heads == 0 || shape[2] % heads != 0) {
    Layer::fail("attention_param.num_heads",
                "a bottom of shape {} cannot be divided into {} equal parts", to_string(shape),
                heads);
  }
  return swap_tokens_and_heads(
      graph, ops::reshape(graph, x, {shape[0], shape[1], heads, shape[2] / heads}));
}

// The queries, the keys and the values, each with its heads apart.
std::vector<TensorId> attention_operands(const Layer& layer) {
  Graph& graph = layer.graph();
  const Index heads = layer.param().attention_param().num_heads();
  std::vector<TensorId> operands = layer.bottoms();
  const auto have_axes = [&](std::size_t axes) {
    return std::ranges::all_of(operands, [&](TensorId x) { return graph[x].shape.size() == axes; });
  };
  if (operands.size() == 3 && have_axes(4) && heads == 1) return operands;
  if (operands.size() == 2 || !have_axes(3)) {
    Layer::fail("bottom",
                "it takes one or three bottoms of N x tokens x channels, or three of N x heads x "
                "tokens x channels and no num_heads");
  }
  if (operands.size() == 1)
    return ops::split(graph, with_heads_apart(graph, operands[0], 3 * heads), 1, Shape(3, heads));
  for (TensorId& x : operands) x = with_heads_apart(graph, x, heads);
  return operands;
}

void attention_layer(Layer& layer) {
  const caffe::AttentionParameter& param = layer.param().attention_param();
  Graph& graph = layer.graph();
  const std::vector<TensorId> operands = attention_operands(layer);
  const Shape& queries = graph[operands[0]].shape;
  const Shape& keys = graph[operands[1]].shape;
  const Shape& values = graph[operands[2]].shape;
  if (stack_of(queries) != stack_of(keys) || stack_of(keys) != stack_of(values) ||
      queries[3] != keys[3] || keys[2] != values[2]) {
    fail("its queries, keys and values of shapes {}, {} and {} do not match",
         to_string(layer.shape(0)), to_string(layer.shape(1)), to_string(layer.shape(2)));
  }
  const float scale = param.has_scale() ? Layer::positive("attention_param.scale", param.scale())
                                        : 1 / std::sqrt(static_cast<float>(keys[3]));
  const TensorId scores =
      ops::matmul(graph, ops::linear(graph, operands[0], scale), false, operands[1], true);
  const TensorId shares = ops::softmax(graph, ops::axes_as_channels(graph, scores, 3, 4));
  const TensorId y = ops::matmul(graph, ops::reshape(graph, shares, graph[scores].shape), false,
                                 operands[2], false);
  if (layer.shape(0).size() == 4) return layer.add_top(y);
  layer.add_top(ops::reshape(graph, swap_tokens_and_heads(graph, y),
                             {queries[0], queries[2], values[1] * values[3]}));
}

const RegisterLayer kMatMul({.name = "MatMul", .emit = matmul_layer, .bottoms = {2, 2}});
const RegisterLayer kAttention({.name = "Attention", .emit = attention_layer, .bottoms = {1, 3}});

}  // namespace
}  // namespace learner::caffe
