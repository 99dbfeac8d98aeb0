// Reductions, and the normalisations that are made of them.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/importer/translation.hpp"

namespace learner::models::importer {
namespace {

enum class Reduce { sum, mean, max };

Shape axes_from(Index first, Index end) {
  Shape axes(std::max<Index>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

// Over the axes from `first` to before `end`, which stay with size 1.
Value reduced_run(Translation& t, const Value& x, Reduce kind, std::size_t first, std::size_t end) {
  const Index count = element_count(x.shape, first, end);
  const Index inner = element_count(x.shape, end, x.shape.size());
  Shape shape = x.shape;
  std::fill(shape.begin() + static_cast<Index>(first), shape.begin() + static_cast<Index>(end), 1);
  if (x.is_constant()) {
    t.file.spend(x.count());
    return t.tabulate(shape, x, [&, &values = x.values()](Index i) {
      double result = kind == Reduce::max ? -INFINITY : 0;
      for (Index k = 0; k < count; ++k) {
        const double value = values[(i / inner * count + k) * inner + i % inner];
        result = kind == Reduce::max ? std::max(result, value) : result + value;
      }
      return kind == Reduce::mean ? result / static_cast<double>(count) : result;
    });
  }
  for (std::size_t axis = first; axis < end; ++axis) t.working_axis(x, static_cast<Index>(axis));
  if (kind != Reduce::sum && x.rank() == 4 && first == 2 && end == 4)
    return t.emit("Pooling", {x},
                  fmt::format("pooling_param {{ pool: {} global_pooling: true }}",
                              kind == Reduce::max ? "MAX" : "AVE"));
  if (kind == Reduce::max) {
    const Value columns = reshape(t, x, {element_count(x.shape, 0, first), 1, count, inner});
    if (columns.batch && columns.batch->axis > 1) t.fix_batch();
    return reshape(
        t,
        t.emit("Pooling", {columns},
               fmt::format("pooling_param {{ pool: MAX kernel_h: {} kernel_w: 1 }}", count)),
        shape);
  }
  return t.emit(
      "Reduction", {x},
      fmt::format("reduction_param {{ operation: {} axis: {} num_axes: {} keep_axes: true }}",
                  kind == Reduce::mean ? "MEAN" : "SUM", first, end - first));
}

Value reduced(Translation& t, Value x, Reduce kind, const Shape& axes) {
  std::vector<bool> is_reduced(x.shape.size() + 1);
  for (const Index axis : axes) is_reduced[canonical_axis(x.shape, axis)] = true;
  for (std::size_t first = 0, end = 0; first < x.shape.size(); first = end + 1) {
    for (end = first; is_reduced[end];) ++end;
    if (end > first) x = reduced_run(t, x, kind, first, end);
  }
  return x;
}

template <Value (*kReduce)(Translation&, const Value&, const Shape&)>
Value reduction_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  Shape axes = node.integers("axes", 1).value_or(Shape{});
  if (axes.empty() && node.integer("noop_with_empty_axes", 0) == 0) axes = axes_from(0, x.rank());
  const Value y = kReduce(t, x, axes);
  return node.integer("keepdims", 1) != 0 || axes.empty()
             ? y
             : t.apply("Squeeze", {y, integers_value(axes)});
}

template <Reduce kKind>
Value plainly_reduced(Translation& t, const Value& x, const Shape& axes) {
  return reduced(t, x, kKind, axes);
}

Value least_of(Translation& t, const Value& x, const Shape& axes) {
  return t.apply("Neg", {reduced(t, t.apply("Neg", {x}), Reduce::max, axes)});
}

Value squared(Translation& t, const Value& x) { return t.apply("Pow", {x, scalar_value(2)}); }

Value length_of(Translation& t, const Value& x, const Shape& axes) {
  // The root of 0 would have no gradient.
  constexpr double kTiny = 1e-24;
  return t.apply(
      "Sqrt",
      {t.apply("Add", {reduced(t, squared(t, x), Reduce::sum, axes), scalar_value(kTiny)})});
}

Value folded_product_rule(Translation& t, const Node& node) {
  const Numbers& values = node[0].values();
  if (node[0].rank() != 1) unsupported("of more than a list of sizes");
  const double result = std::reduce(values.begin(), values.end(), 1.0, std::multiplies());
  return t.tabulate(Shape(node.integer("keepdims", 1) != 0 ? 1 : 0, 1), node[0],
                    [&](Index) { return result; });
}

template <Reduce kKind>
Value global_pool_rule(Translation& t, const Node& node) {
  return reduced(t, node[0], kKind, axes_from(2, node[0].rank()));
}

// Before opset 13, it works on all axes from the given one on.
Value softmax_rule(Translation& t, const Node& node) {
  constexpr Index kFirstWithOneAxis = 13;
  const Value& x = node[0];
  const bool is_old = t.file.opset() < kFirstWithOneAxis;
  const std::size_t axis = t.working_axis(x, node.integer("axis", is_old ? 1 : -1));
  Shape shape = x.shape;
  if (is_old) {
    shape.resize(axis);
    shape.push_back(element_count(x.shape, axis, x.shape.size()));
  }
  Value y = reshape(t, x, shape);
  if (node.proto.op_type() == "Softmax" && !x.is_constant())
    return reshape(t, t.emit("Softmax", {y}, fmt::format("softmax_param {{ axis: {} }}", axis)),
                   x.shape);
  const Shape axes{static_cast<Index>(axis)};
  y = t.apply("Sub", {y, reduced(t, y, Reduce::max, axes)});
  y = t.apply("Sub", {y, t.apply("Log", {reduced(t, t.apply("Exp", {y}), Reduce::sum, axes)})});
  return reshape(t, node.proto.op_type() == "Softmax" ? t.apply("Exp", {y}) : y, x.shape);
}

// From plain ops, so that it folds.
Value standardised(Translation& t, const Value& x, const Shape& axes, double epsilon) {
  const Value centred = t.apply("Sub", {x, reduced(t, x, Reduce::mean, axes)});
  const Value variance = reduced(t, squared(t, centred), Reduce::mean, axes);
  return t.apply("Div",
                 {centred, t.apply("Sqrt", {t.apply("Add", {variance, scalar_value(epsilon)})})});
}

bool is_all(const Value& x, double number) {
  return x.is_constant() &&
         std::ranges::all_of(x.values(), [&](double value) { return value == number; });
}

// Applies inputs 1 and 2 of a normalisation, which then become its layer's own.
Value scaled_and_shifted(Translation& t, Value y, const Value& scale,
                         const std::optional<Value>& shift) {
  if (scale.learns || !is_all(scale, 1)) {
    const Name before = y.blob;
    y = t.apply("Mul", {y, scale});
    y.has_one_reader = y.blob != before;
  }
  return shift && (shift->learns || !is_all(*shift, 0)) ? t.apply("Add", {y, *shift}) : y;
}

Value by_channel(Translation& t, const Value& y, const Node& node) {
  return scaled_and_shifted(t, y, along_axis(t, node[1], 1, y.rank()),
                            along_axis(t, node[2], 1, y.rank()));
}

Value plain_layer_norm(Translation& t, const Value& x, Index axis, Index count, double epsilon) {
  for (Index i = axis; i < axis + count; ++i) t.working_axis(x, i);
  return t.emit(
      "LayerNorm", {x},
      fmt::format("layer_norm_param {{ axis: {} num_axes: {} eps: {} scale_bias: false }}", axis,
                  count, static_cast<float>(epsilon)));
}

Value plain_group_norm(Translation& t, const Value& x, Index groups, double epsilon) {
  for (Index axis = 1; axis < x.rank(); ++axis) t.working_axis(x, axis);
  return t.emit("GroupNorm", {x},
                fmt::format("group_norm_param {{ group: {} eps: {} scale_bias: false }}", groups,
                            static_cast<float>(epsilon)));
}

constexpr double kOnnxEpsilon = 1e-5;

Value layer_norm_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const auto axis = static_cast<Index>(canonical_axis(x.shape, node.integer("axis", -1)));
  const double epsilon = node.number("epsilon", kOnnxEpsilon);
  const Value y = x.is_constant() ? standardised(t, x, axes_from(axis, x.rank()), epsilon)
                                  : plain_layer_norm(t, x, axis, x.rank() - axis, epsilon);
  return scaled_and_shifted(t, y, node[1], node.has(2) ? std::optional(node[2]) : std::nullopt);
}

Value rms_norm_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const Shape axes =
      axes_from(static_cast<Index>(canonical_axis(x.shape, node.integer("axis", -1))), x.rank());
  const Value mean = t.apply("Add", {reduced(t, squared(t, x), Reduce::mean, axes),
                                     scalar_value(node.number("epsilon", kOnnxEpsilon))});
  return t.apply("Mul", {t.apply("Mul", {x, t.apply("Pow", {mean, scalar_value(-0.5)})}), node[1]});
}

Value group_norm_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const Index channels = x.shape[canonical_axis(x.shape, 1)];
  const double epsilon = node.number("epsilon", kOnnxEpsilon);
  if (x.is_constant() && node.attribute("num_groups") == nullptr)
    return by_channel(t, standardised(t, x, axes_from(2, x.rank()), epsilon), node);
  return by_channel(t, plain_group_norm(t, x, node.integer("num_groups", channels), epsilon), node);
}

Value batch_norm_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const double epsilon = node.number("epsilon", kOnnxEpsilon);
  const bool is_training = node.integer("training_mode", 0) != 0 || node.proto.output_size() > 1;
  canonical_axis(x.shape, 1);
  // Weight standardisation is spelt like this.
  if (x.is_constant() && !is_training) {
    const Value variance =
        t.apply("Add", {along_axis(t, node[4], 1, x.rank()), scalar_value(epsilon)});
    const Value centred = t.apply("Sub", {x, along_axis(t, node[3], 1, x.rank())});
    return by_channel(t, t.apply("Div", {centred, t.apply("Sqrt", {variance})}), node);
  }
  if (x.is_constant()) {
    Shape axes = axes_from(1, x.rank());
    axes.front() = 0;
    return by_channel(t, standardised(t, x, axes, epsilon), node);
  }
  // The layer keeps sums, whose weight settles at this value.
  const double keep = std::clamp(node.number("momentum", 0.9), 0.0, 0.9999);
  const Value weight = scalar_value(is_training ? 1 / (1 - keep) : 1);
  t.working_axis(x, 1);
  const Value y = t.emit(
      "BatchNorm", {x},
      fmt::format("batch_norm_param {{ eps: {} {} }}", static_cast<float>(epsilon),
                  is_training ? fmt::format("moving_average_fraction: {}", static_cast<float>(keep))
                              : "use_global_stats: true"),
      {t.apply("Mul", {node[3], weight}).as_blob(), t.apply("Mul", {node[4], weight}).as_blob(),
       weight.as_blob()});
  return by_channel(t, y, node);
}

// The layer of a mean that keeps its axes, or null.
const caffe::ReductionParameter* mean_layer(const Translation& t, const Value& x) {
  const caffe::LayerParameter* layer = t.layer_of(x, "Reduction");
  return layer != nullptr && layer->reduction_param().operation() == caffe::ReductionParameter::MEAN
             ? &layer->reduction_param()
             : nullptr;
}

// If a value is a blob less its mean, that mean.
std::optional<Value> mean_taken_from(const Translation& t, const Value& centred) {
  const caffe::LayerParameter* layer = t.layer_of(centred, "Arithmetic");
  if (layer == nullptr || layer->arithmetic_param().operation() != caffe::ArithmeticParameter::SUB)
    return std::nullopt;
  Value mean = t.source(centred, 1);
  return mean_layer(t, mean) != nullptr && t.source(mean).blob == layer->bottom(0)
             ? std::optional(std::move(mean))
             : std::nullopt;
}

bool is_square(const Translation& t, const Value& x) {
  if (const caffe::LayerParameter* layer = t.layer_of(x, "Eltwise"))
    return layer->eltwise_param().operation() == caffe::EltwiseParameter::PROD &&
           layer->bottom(0) == layer->bottom(1);
  const caffe::LayerParameter* layer = t.layer_of(x, "Power");
  return layer != nullptr && layer->power_param().power() == 2 &&
         layer->power_param().scale() == 1 && layer->power_param().shift() == 0;
}

}  // namespace

std::optional<Value> recovered_layer_norm(Translation& t, const Value& x, const Value& divisor) {
  const std::optional<Value> mean = mean_taken_from(t, x);
  const caffe::LayerParameter* root = t.layer_of(divisor, "Power");
  if (!mean || root == nullptr || root->power_param().power() != 0.5F ||
      root->power_param().scale() != 1 || !(root->power_param().shift() > 0))
    return std::nullopt;
  const Value variance = t.source(divisor);
  if (mean_layer(t, variance) == nullptr || variance.shape != mean->shape ||
      !is_square(t, t.source(variance)))
    return std::nullopt;
  const std::optional<Value> its_mean = mean_taken_from(t, t.source(t.source(variance)));
  if (!its_mean || its_mean->shape != mean->shape ||
      t.source(*its_mean).blob != t.source(*mean).blob)
    return std::nullopt;
  const caffe::ReductionParameter& axes = *mean_layer(t, *mean);
  return plain_layer_norm(t, t.source(*mean), axes.axis(), axes.num_axes(),
                          root->power_param().shift());
}

std::optional<Value> recovered_group_norm(Translation& t, const Value& x, const Shape& shape) {
  const caffe::LayerParameter* layer = t.layer_of(x, "GroupNorm");
  if (layer == nullptr || x.rank() != 3 || layer->group_norm_param().group() != x.shape[1] ||
      t.layer_of(t.source(x), "Reshape") == nullptr)
    return std::nullopt;
  // One exporter stores the ones and zeros of a plain normalisation as if they were weights.
  const Blobs& learned = t.net.producer(x.blob)->blobs;
  const auto has_only = [&](int blob, float value) {
    return std::ranges::count(learned[blob].values, value) == x.shape[1];
  };
  const Value whole = t.source(t.source(x));
  if ((!learned.empty() && (!has_only(0, 1) || !has_only(1, 0))) || whole.shape != shape ||
      whole.rank() < 2 || shape[0] != x.shape[0] || shape[1] % x.shape[1] != 0)
    return std::nullopt;
  return plain_group_norm(t, whole, x.shape[1], layer->group_norm_param().eps());
}

Rules statistic_rules() {
  return {{"BatchNormalization", giving_one(batch_norm_rule)},
          {"GlobalAveragePool", giving_one(global_pool_rule<Reduce::mean>)},
          {"GlobalMaxPool", giving_one(global_pool_rule<Reduce::max>)},
          {"GroupNormalization", giving_one(group_norm_rule)},
          {"InstanceNormalization", giving_one(group_norm_rule)},
          {"LayerNormalization", giving_one(layer_norm_rule)},
          {"LogSoftmax", giving_one(softmax_rule)},
          {"RMSNormalization", giving_one(rms_norm_rule)},
          {"ReduceL2", giving_one(reduction_rule<length_of>)},
          {"ReduceMax", giving_one(reduction_rule<plainly_reduced<Reduce::max>>)},
          {"ReduceMean", giving_one(reduction_rule<plainly_reduced<Reduce::mean>>)},
          {"ReduceMin", giving_one(reduction_rule<least_of>)},
          {"ReduceProd", giving_one(folded_product_rule)},
          {"ReduceSum", giving_one(reduction_rule<plainly_reduced<Reduce::sum>>)},
          {"Softmax", giving_one(softmax_rule)}};
}

}  // namespace learner::models::importer
