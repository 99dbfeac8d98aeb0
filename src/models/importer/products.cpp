// Matrix products, and attention.

#include <cmath>
#include <numeric>

#include "models/importer/translation.hpp"

namespace learner::models::importer {
namespace {

Value with_last_axes_swapped(Translation& t, const Value& x) {
  if (x.rank() < 2) unsupported("of a vector");
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-2], order.back());
  return transpose(t, x, order);
}

// `matrix` has a row for each output.
Value inner_product(Translation& t, const Value& x, const Value& matrix) {
  const std::size_t axis = t.working_axis(x, -1);
  return t.emit("InnerProduct", {x},
                fmt::format("{} inner_product_param {{ num_output: {} axis: {} bias_term: false }}",
                            t.param_for(matrix), matrix.shape[0], axis),
                {matrix.as_blob()});
}

// Takes a constant factor off a value, and multiplies `factor` by it.
Value unscaled(const Translation& t, const Value& x, double& factor) {
  const caffe::LayerParameter* layer = t.layer_of(x, "Power");
  if (layer == nullptr || layer->power_param().power() != 1 || layer->power_param().shift() != 0)
    return x;
  factor *= layer->power_param().scale();
  return t.source(x);
}

// Returns nothing for shapes that the Attention layer does not take.
std::optional<Value> attention_layer(Translation& t, const Value& queries, const Value& keys,
                                     const Value& values, double scale) {
  const auto fits = [&](const Value& x) {
    return x.rank() == 4 && x.batch == queries.batch && x.shape[0] == queries.shape[0] &&
           x.shape[1] == queries.shape[1];
  };
  if (!fits(queries) || !fits(keys) || !fits(values) || !(scale > 0)) return std::nullopt;
  t.working_axis(keys, 2);
  t.working_axis(keys, 3);
  return t.emit("Attention", {queries, keys, values},
                fmt::format("attention_param {{ scale: {} }}", static_cast<float>(scale)));
}

std::optional<Value> recovered_attention(Translation& t, const Value& shares, const Value& values) {
  const caffe::LayerParameter* softmax = t.layer_of(shares, "Softmax");
  if (softmax == nullptr || softmax->softmax_param().axis() != 3 || shares.rank() != 4)
    return std::nullopt;
  double scale = 1;
  const Value scores = unscaled(t, t.source(shares), scale);
  if (t.layer_of(scores, "MatMul") == nullptr) return std::nullopt;
  const Value queries = unscaled(t, t.source(scores, 0), scale);
  const Value keys = with_last_axes_swapped(t, unscaled(t, t.source(scores, 1), scale));
  return attention_layer(t, queries, keys, values, scale);
}

Value folded_product(Translation& t, const Value& a, const Value& b) {
  const Index depth = b.shape[0];
  const Index columns = b.shape[1];
  Shape shape = a.shape;
  shape.back() = columns;
  check_shape(shape);
  constexpr Index kProductsForEachValue = 16;
  t.file.spend(element_count(shape) * depth / kProductsForEachValue);
  return t.tabulate(shape, a.learns ? a : b, [&](Index i) {
    double sum = 0;
    for (Index k = 0; k < depth; ++k)
      sum += (*a.numbers)[i / columns * depth + k] * (*b.numbers)[k * columns + i % columns];
    return sum;
  });
}

Value product(Translation& t, Value a, Value b) {
  if (b.rank() == 1)
    return t.apply("Squeeze", {product(t, a, reshape(t, b, {b.count(), 1})), integers_value({-1})});
  if (a.rank() == 1)
    return t.apply("Squeeze", {product(t, reshape(t, a, {1, a.count()}), b), integers_value({-2})});
  if (a.rank() < 2 || b.rank() < 2 || a.shape.back() != b.shape.end()[-2])
    unsupported(fmt::format("of shapes {} and {}", to_string(a.shape), to_string(b.shape)));
  if (b.is_constant() && b.rank() == 2)
    return a.is_constant() ? folded_product(t, a, b)
                           : inner_product(t, a, with_last_axes_swapped(t, b));
  if (std::optional<Value> y = recovered_attention(t, a, b)) return *y;
  a = with_rank(t, a, b.rank());
  b = with_rank(t, b, a.rank());
  t.working_axis(a, -1);
  t.working_axis(b, -2);
  // A constant, such as a learned query, may have been repeated for the batch.
  for (const auto& [x, fixed] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    if (!x->batch || fixed->batch || std::cmp_greater_equal(x->batch->axis, x->rank() - 2))
      continue;
    const BatchPlace place = *x->batch;
    *fixed = of_one_sample(t, *fixed, place).value_or(*fixed);
    if (fixed->shape[place.axis] > 1 && x->shape[place.axis] > t.batch)
      return with_batch_apart(
          t, a, b, [&](const Value& left, const Value& right) { return product(t, left, right); });
  }
  return t.emit("MatMul", {a, b});
}

Value matmul_rule(Translation& t, const Node& node) { return product(t, node[0], node[1]); }

Value gemm_rule(Translation& t, const Node& node) {
  const Value a = node.integer("transA", 0) != 0 ? with_last_axes_swapped(t, node[0]) : node[0];
  const Value& b = node[1];
  const bool is_by_rows = node.integer("transB", 0) != 0;
  Value y = is_by_rows && !a.is_constant() && b.is_constant() && b.rank() == 2
                ? inner_product(t, a, b)
                : product(t, a, is_by_rows ? with_last_axes_swapped(t, b) : b);
  const auto times = [&](const Value& x, const char* name) {
    return node.number(name, 1) == 1 ? x : t.apply("Mul", {x, scalar_value(node.number(name, 1))});
  };
  y.has_one_reader = !y.is_constant();
  y = times(y, "alpha");
  return node.has(2) ? t.apply("Add", {y, times(node[2], "beta")}) : y;
}

Value attention_rule(Translation& t, const Node& node) {
  if (node.has(4) || node.has(5) || node.has(6) || node.integer("is_causal", 0) != 0 ||
      node.number("softcap", 0) != 0 || node[0].rank() != 4)
    unsupported("that is causal, has a cache or a cap, or does not have its heads apart");
  const double scale = node.number("scale", 1 / std::sqrt(node[0].shape[3]));
  Value scores = t.apply(
      "Mul", {product(t, node[0], with_last_axes_swapped(t, node[1])), scalar_value(scale)});
  if (node.has(3)) {
    const Value mask = node[3].is_integer
                           ? t.apply("Where", {node[3], scalar_value(0), scalar_value(-INFINITY)})
                           : node[3];
    scores = t.apply("Add", {scores, mask});
  }
  return product(t, t.apply("Softmax", {scores}), node[2]);
}

}  // namespace

Rules product_rules() {
  return {{"Attention", giving_one(attention_rule)},
          {"Gemm", giving_one(gemm_rule)},
          {"MatMul", giving_one(matmul_rule)}};
}

}  // namespace learner::models::importer
