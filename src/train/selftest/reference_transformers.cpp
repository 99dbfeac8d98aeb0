// The layers of transformers and of the convolutional nets that borrow from them, and their cases.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "train/selftest/reference.hpp"

namespace learner::train::selftest {
namespace {

Shape broadcast_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t axis = 0; axis < a.size(); ++axis) a[axis] = std::max(a[axis], b[axis]);
  return a;
}

double broadcast_value(const Array& x, const Shape& at) {
  Shape own(at.end() - std::ssize(x.shape), at.end());
  for (std::size_t axis = 0; axis < own.size(); ++axis) own[axis] %= x.shape[axis];
  return x[own];
}

Arrays arithmetic(const ReferenceCall& call) {
  const Arrays& in = call.bottoms;
  return {tabulate(broadcast_shape(in[0].shape, in[1].shape), [&](const Shape& at) {
    const double a = broadcast_value(in[0], at);
    const double b = broadcast_value(in[1], at);
    const std::array results{a + b, a - b, a * b, a / b, std::max(a, b), std::min(a, b)};
    return results.at(call.param().arithmetic_param().operation());
  })};
}

Arrays expanded(const ReferenceCall& call) {
  const auto& dims = call.param().expand_param().shape().dim();
  Shape shape(dims.begin(), dims.end());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) shape[axis] = call.bottoms.back().shape[axis];
  }
  return {tabulate(shape, [&](const Shape& at) { return broadcast_value(call.bottoms[0], at); })};
}

Arrays matrix_products(const ReferenceCall& call) {
  const caffe::MatMulParameter& p = call.param().matmul_param();
  const Array& a = call.bottoms[0];
  const Array& b = call.bottoms[1];
  Shape shape =
      broadcast_shape({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  shape.push_back(a.shape.end()[p.transpose_a() ? -1 : -2]);
  shape.push_back(b.shape.end()[p.transpose_b() ? -2 : -1]);
  const auto entry = [](const Array& x, Shape at, Index row, Index column, bool is_transposed) {
    at.end()[-2] = is_transposed ? column : row;
    at.back() = is_transposed ? row : column;
    return broadcast_value(x, at);
  };
  return {tabulate(shape, [&](const Shape& at) {
    double sum = 0;
    for (Index k = 0; k < a.shape.end()[p.transpose_a() ? -2 : -1]; ++k)
      sum += entry(a, at, at.end()[-2], k, p.transpose_a()) *
             entry(b, at, k, at.back(), p.transpose_b());
    return sum;
  })};
}

// Of bottoms with three axes.
Arrays attention(const ReferenceCall& call) {
  const caffe::AttentionParameter& p = call.param().attention_param();
  const Arrays& in = call.bottoms;
  const bool is_packed = in.size() == 1;
  const Shape shape = with_axis(in[0].shape, 2, in[0].shape[2] / (is_packed ? 3 : 1));
  const Index width = shape[2] / p.num_heads();
  const auto operand = [&](int which, Index sample, Index token, Index channel) {
    return is_packed ? in[0][{sample, token, which * shape[2] + channel}]
                     : in[which][{sample, token, channel}];
  };
  return {tabulate(shape, [&](const Shape& at) {
    double total = 0;
    double sum = 0;
    for (Index token = 0; token < in.back().shape[1]; ++token) {
      double score = 0;
      for (Index c = at[2] / width * width; c < (at[2] / width + 1) * width; ++c)
        score += operand(0, at[0], at[1], c) * operand(1, at[0], token, c);
      const double share = std::exp(p.has_scale() ? score * p.scale() : score / std::sqrt(width));
      total += share;
      sum += share * operand(2, at[0], token, at[2]);
    }
    return sum / total;
  })};
}

// Positions with the same `group` are normalised together. `learned` gives a position's index into
// the scale and the shift.
Array normalise_groups(const ReferenceCall& call, double epsilon, const auto& group,
                       const auto& learned) {
  const Array& x = call.bottoms[0];
  struct Sums {
    double count = 0, values = 0, squares = 0;
  };
  std::map<Shape, Sums> sums;
  for_positions(x.shape, [&](const Shape& at) {
    Sums& own = sums[group(at)];
    own = {own.count + 1, own.values + x[at], own.squares + x[at] * x[at]};
  });
  return tabulate(x.shape, [&](const Shape& at) {
    const Sums& own = sums[group(at)];
    const double mean = own.values / own.count;
    const double y = (x[at] - mean) / std::sqrt(own.squares / own.count - mean * mean + epsilon);
    return call.blobs.empty() ? y : y * call.blobs[0][learned(at)] + call.blobs[1][learned(at)];
  });
}

Arrays layer_norm(const ReferenceCall& call) {
  const caffe::LayerNormParameter& p = call.param().layer_norm_param();
  const auto first = static_cast<Index>(canonical_axis(call.bottoms[0].shape, p.axis()));
  const auto group = [&](Shape at) {
    std::fill_n(at.begin() + first, p.num_axes(), 0);
    return at;
  };
  return {normalise_groups(call, p.eps(), group,
                           [&](const Shape& at) { return Shape(at.begin() + first, at.end()); })};
}

Arrays group_norm(const ReferenceCall& call) {
  const caffe::GroupNormParameter& p = call.param().group_norm_param();
  const Index members = call.bottoms[0].shape[1] / p.group();
  return {normalise_groups(
      call, p.eps(),
      [&](const Shape& at) {
        return Shape{at[0], at[1] / members};
      },
      [](const Shape& at) { return Shape{at[1]}; })};
}

Arrays gathered(const ReferenceCall& call) {
  const caffe::GatherParameter& p = call.param().gather_param();
  const Array& x = call.bottoms[0];
  Shape positions(p.index().begin(), p.index().end());
  for (Index i = p.begin(); p.index().empty() && i < (p.has_end() ? p.end() : x.shape[p.axis()]);
       i += p.step())
    positions.push_back(i);
  return {tabulate(with_axis(x.shape, p.axis(), std::ssize(positions)), [&](const Shape& at) {
    return x[with_axis(at, p.axis(), positions[at[p.axis()]])];
  })};
}

Arrays padded(const ReferenceCall& call) {
  const caffe::PadParameter& p = call.param().pad_param();
  const Array& x = call.bottoms[0];
  const Index first = std::ssize(x.shape) - p.before_size();
  Shape shape = x.shape;
  for (int i = 0; i < p.before_size(); ++i) shape[first + i] += p.before(i) + p.after(i);
  return {tabulate(shape, [&](Shape at) {
    for (int i = 0; i < p.before_size(); ++i) {
      const Index last = x.shape[first + i] - 1;
      Index& position = at[first + i] -= p.before(i);
      if (p.mode() == caffe::PadParameter::EDGE) position = std::clamp<Index>(position, 0, last);
      if (p.mode() == caffe::PadParameter::REFLECT)
        position = last - std::abs(last - std::abs(position));
    }
    return x.contains(at) ? x[at] : 0;
  })};
}

Arrays stochastic_depth(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const float ratio = call.param().stochastic_depth_param().ratio();
  const Random random = Random(call.seed).fork(call.spec.random_key());
  return {tabulate(x.shape, [&](const Shape& at) {
    return random.fork(0).uniform(at[0]) >= 1 - ratio ? 0 : x[at] / (1.0 - ratio);
  })};
}

std::vector<Case> two_bottom_cases() {
  std::vector<Case> all;
  const auto add = [&](const char* type, const Shape& a, const Shape& b,
                       const std::string& settings) {
    all.push_back(
        {fmt::format("{} of {} and {} {{ {} }}", type, to_string(a), to_string(b), settings),
         {a, b},
         {layer(type, "a b", "y", settings)}});
  };
  for (const char* operation : {"ADD", "SUB", "MUL", "MAX", "MIN"}) {
    const std::string settings = fmt::format("arithmetic_param {{ operation: {} }}", operation);
    add("Arithmetic", {2, 3, 1, 5}, {2, 1, 4, 5}, settings);
    add("Arithmetic", {2, 29, 1, 1}, kImage, settings);
  }
  all.push_back({"division by a learned row",
                 {{2, 3, 7}},
                 {layer("Parameter", "", "row", "parameter_param { shape { dim: 7 } }"),
                  layer("Exp", "row", "row"),
                  layer("Arithmetic", "a row", "y", "arithmetic_param { operation: DIV }")}});
  add("MatMul", {2, 3, 4, 5}, {2, 3, 5, 6}, "");
  add("MatMul", {2, 3, 5, 4}, {2, 1, 6, 5}, "matmul_param { transpose_a: true transpose_b: true }");
  add("MatMul", {2, 8, 16}, {2, 24, 16}, "matmul_param { transpose_b: true }");
  all.push_back({"MatMul by one learned matrix",
                 {{2, 3, 7}},
                 {layer("Parameter", "", "matrix", "parameter_param { shape { dim: [7, 4] } }"),
                  layer("MatMul", "a matrix", "y")}});
  return all;
}

}  // namespace

ReferenceLayers transformer_references() {
  return {{"Arithmetic", arithmetic},
          {"Attention", attention},
          {"Expand", expanded},
          {"Gather", gathered},
          {"GroupNorm", group_norm},
          {"LayerNorm", layer_norm},
          {"MatMul", matrix_products},
          {"Pad", padded},
          {"StochasticDepth", stochastic_depth}};
}

std::vector<Case> transformer_cases() {
  const Shape small{2, 6, 3, 4};
  const auto tokens = [](const char* bottom, const char* top, int channels) {
    return layer("InnerProduct", bottom, top,
                 fmt::format("inner_product_param {{ num_output: {} axis: 2 }}", channels));
  };
  std::vector<Case> all{
      single("LayerNorm", {2, 3, 45}, "layer_norm_param", ""),
      single("LayerNorm", {2, 1100}, "layer_norm_param", "scale_bias: false"),
      single("LayerNorm", kImage, "layer_norm_param", "axis: 1 eps: 0.1"),
      single("LayerNorm", small, "layer_norm_param", "axis: 2 num_axes: 2"),
      single("GroupNorm", small, "group_norm_param", "group: 2"),
      single("GroupNorm", {3, 4, 7}, "group_norm_param", "group: 4 scale_bias: false eps: 0.1"),
      single("Attention", {2, 5, 24}, "attention_param", "num_heads: 2"),
      {"attention to other tokens",
       {{2, 3, 6}, {2, 4, 6}, {2, 4, 6}},
       {layer("Attention", "a b c", "y", "attention_param { num_heads: 3 scale: 2 }")}},
      {"a transformer's block",
       {{2, 4, 16}},
       {layer("LayerNorm", "a", "h"), tokens("h", "qkv", 48),
        layer("Attention", "qkv", "mixed", "attention_param { num_heads: 2 }"),
        tokens("mixed", "s", 16), layer("GELU", "s", "s"), tokens("s", "t", 16),
        layer("Eltwise", "a t", "y")}},
      {"a learned token",
       {{2, 3, 5}},
       {layer("Parameter", "", "token", "parameter_param { shape { dim: [1, 1, 5] } }"),
        layer("Expand", "token a", "tokens", "expand_param { shape { dim: [0, 1, 5] } }"),
        layer("Concat", "tokens a", "y")}},
      single("Expand", {2, 1, 4, 1}, "expand_param", "shape { dim: [0, 3, 4, 2] }"),
      single("Gather", small, "gather_param", "begin: 1 end: 4"),
      single("Gather", small, "gather_param", "axis: 3 begin: 1 step: 2"),
      single("Gather", {2, 5, 3}, "gather_param", "index: [4, 0, 4, 2]"),
      single("Pad", small, "pad_param", "before: [0, 2] after: [1, 1]"),
      single("Pad", small, "pad_param", "before: [2, 1] after: [1, 3] mode: REFLECT"),
      single("Pad", {2, 5, 3}, "pad_param", "before: 2 after: 1 mode: EDGE"),
      single("StochasticDepth", {12, 5, 2, 2}, "stochastic_depth_param", "ratio: 0.4"),
  };
  for (Case& next : two_bottom_cases()) all.push_back(std::move(next));
  return all;
}

}  // namespace learner::train::selftest
