// The ops that make constants, or that pass a value on.

#include <cmath>

#include "models/importer/translation.hpp"

namespace learner::models::importer {
namespace {

Value constant_rule(Translation& t, const Node& node) {
  if (const AttributeProto* tensor = node.attribute("value"))
    return constant_of(t.file, tensor->t());
  if (const std::optional<Shape> list = node.integers("value_ints")) return integers_value(*list);
  if (const AttributeProto* list = node.attribute("value_floats"))
    return t.tabulate({list->floats_size()}, {},
                      [&](Index i) { return list->floats(static_cast<int>(i)); });
  if (const AttributeProto* number = node.attribute("value_float"))
    return scalar_value(number->f());
  if (const AttributeProto* number = node.attribute("value_int"))
    return reshape(t, integers_value({number->i()}), {});
  unsupported("that is sparse or holds text");
}

Value shape_rule(Translation& /*t*/, const Node& node) {
  const Value& x = node[0];
  const auto bound = [&](const char* name, Index otherwise) {
    const Index axis = node.integer(name, otherwise);
    return x.shape.begin() + std::clamp<Index>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  return integers_value({bound("start", 0), std::max(bound("start", 0), bound("end", x.rank()))});
}

Value size_rule(Translation& t, const Node& node) {
  if (node[0].batch) t.fix_batch();
  return reshape(t, integers_value({node[0].count()}), {});
}

Value filled_rule(Translation& t, const Node& node) {
  const Value value = node.attribute("value") != nullptr ? constant_rule(t, node) : scalar_value(0);
  return t.tabulate(node[0].integers(), value, [number = value.scalar()](Index) { return number; });
}

Value range_rule(Translation& t, const Node& node) {
  const double start = node[0].scalar();
  const double step = node[2].scalar();
  const double count = std::ceil((node[1].scalar() - start) / step);
  if (!(std::abs(count) <= kMaxElements)) unsupported("that has no end");
  return t.tabulate({std::max<Index>(std::lround(count), 0)}, node[0],
                    [&](Index i) { return start + static_cast<double>(i) * step; });
}

Value cumulative_sum_rule(Translation& t, const Node& node) {
  if (node.integer("exclusive", 0) != 0 || node.integer("reverse", 0) != 0)
    unsupported("that is exclusive or reversed");
  const Value& x = node[0];
  const Numbers& values = x.values();
  const std::size_t axis = canonical_axis(x.shape, reshape(t, node[1], {1}).integers().front());
  const Index inner = element_count(x.shape, axis + 1, x.shape.size());
  Numbers sums(std::min(inner, x.count()));
  return t.tabulate(x.shape, x, [&](Index i) {
    double& sum = sums[i % inner];
    return sum = values[i] + (i / inner % x.shape[axis] == 0 ? 0 : sum);
  });
}

Value converted(Translation& t, Value x, bool to_integer, bool to_truth) {
  if (to_truth) return t.apply("Not", {t.apply("Equal", {x, scalar_value(0)})});
  if (to_integer && !x.is_integer) {
    x = t.tabulate(x.shape, {}, [&values = x.values()](Index i) { return std::trunc(values[i]); });
  }
  x.is_integer = to_integer;
  return x;
}

Value cast_rule(Translation& t, const Node& node) {
  const Index type = node.integer("to", TensorProto::FLOAT);
  return converted(t, node[0], !is_floating(type), type == TensorProto::BOOL);
}

Value cast_like_rule(Translation& t, const Node& node) {
  return converted(t, node[0], node[1].is_integer, false);
}

// The older exporter stores equal weights once, and gives the others their names in this way.
Value identity_rule(Translation& /*t*/, const Node& node) {
  Value x = node[0];
  if (x.learns && !node.proto.output(0).starts_with("onnx::")) x.origin = node.proto.output(0);
  return x;
}

Value dropout_rule(Translation& t, const Node& node) {
  const double ratio = node.has(1) ? node[1].scalar() : node.number("ratio", 0.5);
  if (ratio == 0 || !node.has(2) || node[2].scalar() == 0) return node[0];
  return t.emit("Dropout", {node[0]}, fmt::format("dropout_param {{ dropout_ratio: {} }}", ratio));
}

}  // namespace

Rules constant_rules() {
  return {{"Cast", giving_one(cast_rule)},
          {"CastLike", giving_one(cast_like_rule)},
          {"Constant", giving_one(constant_rule)},
          {"ConstantOfShape", giving_one(filled_rule)},
          {"CumSum", giving_one(cumulative_sum_rule)},
          {"Dropout", giving_one(dropout_rule)},
          {"Identity", giving_one(identity_rule)},
          {"Range", giving_one(range_rule)},
          {"Shape", giving_one(shape_rule)},
          {"Size", giving_one(size_rule)}};
}

}  // namespace learner::models::importer
