// Chooses the layer for arithmetic on two values.

#include <cmath>

#include "models/importer/translation.hpp"

namespace learner::models::importer {
namespace {

// Attention's masks have minus infinity, which no weights file holds. After a softmax, this is the
// same, and it fits fp16.
constexpr double kMasked = -3e4;

// A mask is no weight, wherever the exporter has put it.
Value unless_mask(Translation& t, const Value& constant, bool adds) {
  constexpr double kLeastWeight = -100;
  constexpr double kAsGoodAsInfinite = -1e30;
  const Numbers& values = constant.values();
  const Index zeros = std::ranges::count(values, 0);
  const Index ones = std::ranges::count(values, 1);
  const bool is_mask = adds ? std::ranges::min(values) <= kLeastWeight
                            : zeros > 0 && ones > 0 && zeros + ones == constant.count();
  if (!is_mask) return constant;
  return t.tabulate(constant.shape, {},
                    [&](Index i) { return values[i] < kAsGoodAsInfinite ? kMasked : values[i]; });
}

// The settings with which the layer before `x` would take a shift along that axis, if it can.
const char* room_for_bias(const caffe::LayerParameter& layer, Index axis, Index rank) {
  if (layer.type() == "InnerProduct" && !layer.inner_product_param().bias_term() &&
      axis == rank - 1)
    return "inner_product_param { bias_term: true }";
  if (layer.type() == "Convolution" && !layer.convolution_param().bias_term() && axis == 1)
    return "convolution_param { bias_term: true }";
  const caffe::ScaleParameter& scale = layer.scale_param();
  if (layer.type() == "Scale" && !scale.bias_term() && scale.axis() == axis &&
      scale.num_axes() == 1)
    return "scale_param { bias_term: true }";
  return nullptr;
}

// A learned scale and shift straight after a plain normalisation are that layer's own.
std::optional<Value> as_part_of_norm(Translation& t, const Value& scaled, const Value& shift,
                                     Index axis) {
  const NetDraft::Layer& scale = *t.net.producer(scaled.blob);
  if (scale.param.type() != "Scale" || scale.param.param(0).lr_mult() == 0) return std::nullopt;
  const Value normalised = t.source(scaled);
  const NetDraft::Layer* norm = t.net.producer(normalised.blob);
  if (norm == nullptr || !norm->parameters.empty()) return std::nullopt;
  const caffe::LayerNormParameter& by_layer = norm->param.layer_norm_param();
  const bool is_group_norm = norm->param.type() == "GroupNorm" && axis == 1;
  if (!is_group_norm &&
      (norm->param.type() != "LayerNorm" || by_layer.axis() != axis || by_layer.num_axes() != 1))
    return std::nullopt;
  const std::string settings =
      is_group_norm ? fmt::format("group_norm_param {{ group: {} eps: {} }}",
                                  norm->param.group_norm_param().group(),
                                  norm->param.group_norm_param().eps())
                    : fmt::format("layer_norm_param {{ axis: {} eps: {} }}", axis, by_layer.eps());
  return t.emit(is_group_norm ? "GroupNorm" : "LayerNorm", {t.source(normalised)},
                fmt::format("param {{ {} }} {} {}", caffe::prototxt_of(scale.param.param(0)),
                            t.param_for(shift), settings),
                {scale.blobs.front(), shift.as_blob()});
}

std::optional<Value> as_bias_of_layer(Translation& t, const Value& x, const Value& shift,
                                      Index axis) {
  const char* settings =
      x.has_one_reader ? room_for_bias(t.net.producer(x.blob)->param, axis, x.rank()) : nullptr;
  if (settings == nullptr || !shift.learns) return std::nullopt;
  if (std::optional<Value> y = as_part_of_norm(t, x, shift, axis)) return y;
  t.net.extend(x.blob,
               fmt::format("{} {}", t.param_for(reshape(t, shift, {shift.count()})), settings),
               {shift.as_blob()});
  return t.value_of(x.blob);
}

// A Bias or Scale layer, if the constant matches some consecutive axes of `x` and has size 1 on the
// others.
std::optional<Value> along_axes(Translation& t, const Value& x, const Value& constant, bool adds) {
  const Shape& shape = constant.shape;
  const auto is_long = [](Index size) { return size > 1; };
  const Index first = std::ranges::find_if(shape, is_long) - shape.begin();
  const Index end = shape.rend() - std::find_if(shape.rbegin(), shape.rend(), is_long);
  const bool spans_batch =
      x.batch && std::cmp_greater_equal(x.batch->axis, first) && std::cmp_less(x.batch->axis, end);
  if (spans_batch ||
      !std::equal(shape.begin() + first, shape.begin() + end, x.shape.begin() + first))
    return std::nullopt;
  if (adds && end == first + 1) {
    if (std::optional<Value> y = as_bias_of_layer(t, x, constant, first)) return y;
  }
  const Value vector = reshape(t, constant, {constant.count()});
  return t.emit(adds ? "Bias" : "Scale", {x},
                fmt::format("{} {}_param {{ axis: {} num_axes: {} }}", t.param_for(vector),
                            adds ? "bias" : "scale", first, end - first),
                {constant.as_blob()});
}

// A learned number. It may be the bias of a layer with one output.
Value by_one_weight(Translation& t, const Value& x, const Value& weight, bool adds) {
  for (const Index axis : {Index{1}, x.rank() - 1}) {
    if (!adds || axis < 1 || axis >= x.rank() || x.shape[axis] != 1) continue;
    if (std::optional<Value> y = as_bias_of_layer(t, x, weight, axis)) return *y;
  }
  return t.emit(adds ? "Bias" : "Scale", {x},
                fmt::format("{} {}_param {{ axis: 0 num_axes: 0 }}", t.param_for(weight),
                            adds ? "bias" : "scale"),
                {weight.as_blob()});
}

}  // namespace

Value with_batch_apart(Translation& t, const Value& a, const Value& b,
                       const std::function<Value(const Value&, const Value&)>& op) {
  const BatchPlace place = a.batch.value_or(b.batch.value_or(BatchPlace{}));
  const auto axis = static_cast<Index>(place.axis);
  const Index size = a.shape[axis];
  const auto apart = [&](const Value& x) {
    Shape shape = x.shape;
    shape.insert(shape.erase(shape.begin() + axis),
                 {place.outer, t.batch, size / place.outer / t.batch});
    return reshape(t, x, shape);
  };
  const Value y = op(apart(a), apart(b));
  Shape shape = y.shape;
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + axis + 3), size);
  return reshape(t, y, shape);
}

Value power(Translation& t, const Value& x, double exponent, double scale, double shift) {
  if (const caffe::LayerParameter* earlier = t.layer_of(x, "Power");
      earlier != nullptr && earlier->power_param().power() == 1) {
    const caffe::PowerParameter& inner = earlier->power_param();
    return power(t, t.source(x), exponent, scale * inner.scale(), scale * inner.shift() + shift);
  }
  std::string settings;
  if (exponent != 1) settings += fmt::format("power: {} ", static_cast<float>(exponent));
  if (scale != 1) settings += fmt::format("scale: {} ", static_cast<float>(scale));
  if (shift != 0) settings += fmt::format("shift: {} ", static_cast<float>(shift));
  return settings.empty() ? x : t.emit("Power", {x}, fmt::format("power_param {{ {} }}", settings));
}

Value combine(Translation& t, const std::string& operation, Value a, Value b) {
  const Shape shape = common_shape({a, b});
  check_shape(shape);
  a = with_rank(t, a, std::ssize(shape));
  b = with_rank(t, b, std::ssize(shape));
  if (a.batch.has_value() != b.batch.has_value()) {
    const Value& x = a.batch ? a : b;
    Value& fixed = a.batch ? b : a;
    const BatchPlace place = x.batch.value_or(BatchPlace{});
    if (const std::optional<Value> one = of_one_sample(t, fixed, place);
        one && x.shape[place.axis] == shape[place.axis]) {
      fixed = *one;
    } else if (x.shape[place.axis] > t.batch) {
      return with_batch_apart(t, a, b, [&](const Value& left, const Value& right) {
        return combine(t, operation, left, right);
      });
    } else {
      t.fix_batch();
    }
  }
  const bool adds = operation == "ADD";
  if (adds || operation == "MUL") {
    if (a.is_constant()) std::swap(a, b);
    if (b.is_constant()) b = unless_mask(t, b, adds);
    if (b.is_constant() && b.count() == 1 && b.learns) return by_one_weight(t, a, b, adds);
    if (b.is_constant() && b.count() == 1)
      return power(t, a, 1, adds ? 1 : b.scalar(), adds ? b.scalar() : 0);
    if (b.is_constant() && a.shape == shape) {
      if (const std::optional<Value> y = along_axes(t, a, b, adds)) return *y;
    }
    if (a.batch == b.batch && a.shape == b.shape)
      return t.emit("Eltwise", {a, b}, adds ? "" : "eltwise_param { operation: PROD }");
  }
  return t.emit("Arithmetic", {a, b},
                fmt::format("arithmetic_param {{ operation: {} }}", operation));
}

}  // namespace learner::models::importer
