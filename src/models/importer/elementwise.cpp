// The ops that work element by element. Each has a function, which folds constants and follows
// curves, and most have layers.

#include <array>
#include <cfloat>
#include <cmath>

#include "models/importer/curves.hpp"

namespace learner::models::importer {
namespace {

// What a function may depend on besides its operands.
struct Settings {
  double alpha, beta;
  bool is_integer, is_approximate, is_like_fmod;
};

struct Elementwise {
  std::size_t operands;
  double (*function)(const Operands&, const Settings&);
  Value (*layers)(Translation&, const Values&, const Settings&) = nullptr;
  double usual_alpha = 0;
  bool gives_truth = false;
};

Value folded(Translation& t, const Elementwise& op, Values operands, const Settings& settings) {
  const Shape shape = common_shape(operands);
  Value like = op.gives_truth ? Value{} : *std::ranges::max_element(operands, {}, &Value::learns);
  like.is_integer = op.gives_truth || settings.is_integer;
  for (Value& x : operands) x = x.count() == 1 ? x : expand(t, x, shape);
  return t.tabulate(shape, like, [&](Index i) {
    Operands at{};
    for (std::size_t k = 0; k < operands.size(); ++k)
      at.at(k) = (*operands[k].numbers)[operands[k].numbers->size() == 1 ? 0 : i];
    return op.function(at, settings);
  });
}

// Nobody learns what is subtracted or divided by: those are means and deviations.
Value fixed(Value constant) {
  constant.learns = false;
  return constant;
}

Value difference(Translation& t, const Values& x, const Settings& /*settings*/) {
  if (x[1].is_constant()) return combine(t, "ADD", x[0], fixed(t.apply("Neg", {x[1]})));
  if (x[0].is_constant()) return combine(t, "ADD", power(t, x[1], 1, -1), x[0]);
  return combine(t, "SUB", x[0], x[1]);
}

Value quotient(Translation& t, const Values& x, const Settings& /*settings*/) {
  if (x[1].is_constant())
    return combine(t, "MUL", x[0], fixed(t.apply("Div", {scalar_value(1), x[1]})));
  if (x[0].is_constant()) return combine(t, "MUL", power(t, x[1], -1), x[0]);
  const std::optional<Value> normalised = recovered_layer_norm(t, x[0], x[1]);
  return normalised ? *normalised : combine(t, "DIV", x[0], x[1]);
}

Value choice(Translation& t, const Values& x, const Settings& /*settings*/) {
  const auto part = [&](const Value& value, double if_true) {
    if (value.is_constant()) {
      const Value zero = scalar_value(0);
      return t.apply("Where", {x[0], if_true != 0 ? value : zero, if_true != 0 ? zero : value});
    }
    return t.apply(
        "Mul", {value, t.apply("Where", {x[0], scalar_value(if_true), scalar_value(1 - if_true)})});
  };
  return t.apply("Add", {part(x[1], 1), part(x[2], 0)});
}

Value clipped(Translation& t, const Values& x, const Settings& /*settings*/) {
  const auto bound = [](const Value& value) {
    return static_cast<float>(std::clamp<double>(value.scalar(), -FLT_MAX, FLT_MAX));
  };
  return t.emit("Clip", {x[0]},
                fmt::format("clip_param {{ min: {} max: {} }}", bound(x[1]), bound(x[2])));
}

Value leaky_by_channel(Translation& t, const Values& x, const Settings& /*settings*/) {
  const Value slopes = with_rank(t, x[1], x[0].rank());
  if (slopes.rank() < 2 || slopes.count() != slopes.shape[1])
    unsupported("with slopes that are not those of the channels");
  return t.emit("PReLU", {x[0]},
                fmt::format("{} prelu_param {{ channel_shared: {} }}", t.param_for(slopes),
                            slopes.count() == 1),
                {slopes.as_blob()});
}

template <std::size_t kSize>
struct Literal {
  constexpr Literal(const char (&from)[kSize]) {
    std::copy_n(from, kSize, text.begin());
  }  // NOLINT
  std::array<char, kSize> text{};
};

template <Literal kType>
Value plain_layer(Translation& t, const Values& x, const Settings& /*settings*/) {
  return t.emit(kType.text.data(), {x[0]});
}

template <Literal kOperation>
Value arithmetic_layer(Translation& t, const Values& x, const Settings& /*settings*/) {
  return combine(t, kOperation.text.data(), x[0], x[1]);
}

using X = const Operands&;
using S = const Settings&;

Elementwise truth(std::size_t operands, double (*function)(X, S)) {
  return {.operands = operands, .function = function, .gives_truth = true};
}

std::map<std::string, Elementwise> arithmetic_ops() {
  const Elementwise sum{2, [](X x, S) { return x[0] + x[1]; }, arithmetic_layer<"ADD">};
  return {
      {"Add", sum},
      {"Sum", sum},
      {"Sub", {2, [](X x, S) { return x[0] - x[1]; }, difference}},
      {"Mul", {2, [](X x, S) { return x[0] * x[1]; }, arithmetic_layer<"MUL">}},
      {"Div",
       {2, [](X x, S s) { return s.is_integer ? std::trunc(x[0] / x[1]) : x[0] / x[1]; },
        quotient}},
      {"Mod",
       {2,
        [](X x, S s) {
          return s.is_like_fmod ? std::fmod(x[0], x[1]) : x[0] - x[1] * std::floor(x[0] / x[1]);
        }}},
      {"Max", {2, [](X x, S) { return std::max(x[0], x[1]); }, arithmetic_layer<"MAX">}},
      {"Min", {2, [](X x, S) { return std::min(x[0], x[1]); }, arithmetic_layer<"MIN">}},
      {"Pow",
       {2, [](X x, S) { return std::pow(x[0], x[1]); },
        [](Translation& t, const Values& x, S) { return power(t, x[0], x[1].scalar()); }}},
      {"Neg",
       {1, [](X x, S) { return -x[0]; },
        [](Translation& t, const Values& x, S) { return power(t, x[0], 1, -1); }}},
      {"Sqrt",
       {1, [](X x, S) { return std::sqrt(x[0]); },
        [](Translation& t, const Values& x, S) { return power(t, x[0], 0.5); }}},
      {"Reciprocal",
       {1, [](X x, S) { return 1 / x[0]; },
        [](Translation& t, const Values& x, S) { return power(t, x[0], -1); }}},
      {"Abs", {1, [](X x, S) { return std::abs(x[0]); }, plain_layer<"AbsVal">}},
      {"Exp", {1, [](X x, S) { return std::exp(x[0]); }, plain_layer<"Exp">}},
      {"Log", {1, [](X x, S) { return std::log(x[0]); }, plain_layer<"Log">}},
      {"Erf", {1, [](X x, S) { return std::erf(x[0]); }}},
      {"Sin", {1, [](X x, S) { return std::sin(x[0]); }}},
      {"Cos", {1, [](X x, S) { return std::cos(x[0]); }}},
      {"Ceil", {1, [](X x, S) { return std::ceil(x[0]); }}},
      {"Floor", {1, [](X x, S) { return std::floor(x[0]); }}},
      {"Round", {1, [](X x, S) { return std::nearbyint(x[0]); }}},
      {"Sign", {1, [](X x, S) { return x[0] == 0 ? 0 : std::copysign(1, x[0]); }}},
      {"Where", {3, [](X x, S) { return x[0] != 0 ? x[1] : x[2]; }, choice}},
      {"Equal", truth(2, [](X x, S) { return x[0] == x[1] ? 1.0 : 0; })},
      {"Less", truth(2, [](X x, S) { return x[0] < x[1] ? 1.0 : 0; })},
      {"Greater", truth(2, [](X x, S) { return x[0] > x[1] ? 1.0 : 0; })},
      {"LessOrEqual", truth(2, [](X x, S) { return x[0] <= x[1] ? 1.0 : 0; })},
      {"GreaterOrEqual", truth(2, [](X x, S) { return x[0] >= x[1] ? 1.0 : 0; })},
      {"And", truth(2, [](X x, S) { return x[0] != 0 && x[1] != 0 ? 1.0 : 0; })},
      {"Or", truth(2, [](X x, S) { return x[0] != 0 || x[1] != 0 ? 1.0 : 0; })},
      {"Not", truth(1, [](X x, S) { return x[0] == 0 ? 1.0 : 0; })},
      // No blob of a net that trains has NaNs. Attention asks about rows that a mask hides whole.
      {"IsNaN",
       {.operands = 1,
        .function = [](X x, S) { return std::isnan(x[0]) ? 1.0 : 0; },
        .layers = [](Translation&, const Values&, S) { return scalar_value(0); },
        .gives_truth = true}}};
}

std::map<std::string, Elementwise> activation_ops() {
  static constexpr double kSeluScale = 1.0507009873554805;
  return {
      {"Relu", {1, [](X x, S) { return std::max(x[0], 0.0); }, plain_layer<"ReLU">}},
      {"Sigmoid", {1, [](X x, S) { return logistic(x[0]); }, plain_layer<"Sigmoid">}},
      {"Tanh", {1, [](X x, S) { return std::tanh(x[0]); }, plain_layer<"TanH">}},
      {"Softplus", {1, [](X x, S) { return soft_plus(x[0]); }, plain_layer<"BNLL">}},
      // These are always recognised by their curves.
      {"Gelu", {1, [](X x, S s) { return s.is_approximate ? tanh_gelu(x[0]) : exact_gelu(x[0]); }}},
      {"HardSwish", {1, [](X x, S) { return x[0] * unit_ramp(x[0] / 6 + 0.5); }}},
      {"Mish", {1, [](X x, S) { return x[0] * std::tanh(soft_plus(x[0])); }}},
      {"Swish", {1, [](X x, S s) { return x[0] * logistic(s.alpha * x[0]); }, nullptr, 1}},

      {"Clip", {3, [](X x, S) { return std::min(std::max(x[0], x[1]), x[2]); }, clipped}},
      {"PRelu", {2, [](X x, S) { return x[0] > 0 ? x[0] : x[0] * x[1]; }, leaky_by_channel}},
      {"LeakyRelu",
       {1, [](X x, S s) { return x[0] > 0 ? x[0] : x[0] * s.alpha; },
        [](Translation& t, const Values& x, S s) {
          return t.emit("ReLU", x, fmt::format("relu_param {{ negative_slope: {} }}", s.alpha));
        },
        0.01}},
      {"Elu",
       {1, [](X x, S s) { return x[0] > 0 ? x[0] : std::expm1(x[0]) * s.alpha; },
        [](Translation& t, const Values& x, S s) {
          return t.emit("ELU", x, fmt::format("elu_param {{ alpha: {} }}", s.alpha));
        },
        1}},
      {"Selu",
       {1, [](X x, S s) { return kSeluScale * (x[0] > 0 ? x[0] : std::expm1(x[0]) * s.alpha); },
        [](Translation& t, const Values& x, S s) {
          return power(t, t.emit("ELU", x, fmt::format("elu_param {{ alpha: {} }}", s.alpha)), 1,
                       kSeluScale);
        },
        1.6732632423543772}},
      {"HardSigmoid",
       {1, [](X x, S s) { return unit_ramp(s.alpha * x[0] + s.beta); },
        [](Translation& t, const Values& x, S s) {
          return t.emit(
              "HardSigmoid", x,
              fmt::format("hard_sigmoid_param {{ alpha: {} beta: {} }}", s.alpha, s.beta));
        },
        0.2}}};
}

Value applied(Translation& t, const Elementwise& op, const Node& node, const Values& operands) {
  const Settings settings{node.number("alpha", op.usual_alpha), node.number("beta", 0.5),
                          std::ranges::all_of(operands, &Value::is_integer),
                          node.text("approximate", "none") == "tanh", node.integer("fmod", 0) != 0};
  if (std::ranges::all_of(operands, &Value::is_constant)) return folded(t, op, operands, settings);
  const Shape shape = common_shape(operands);
  std::vector<Curve> curves =
      curves_of(operands, [&](const Operands& at) { return op.function(at, settings); });
  std::optional<Value> y = recognised(t, curves, shape);
  if (!y) {
    const Value& first = *std::ranges::find(operands, false, &Value::is_constant);
    Value lacking{.shape = shape, .batch = first.batch};
    for (const Value& x : operands) lacking.lacks.insert(x.lacks.begin(), x.lacks.end());
    const bool has_layers = op.layers != nullptr && !settings.is_integer &&
                            (op.layers != choice || operands[0].is_constant());
    if (!has_layers) lacking.lacks.insert(node.proto.op_type());
    y = lacking.lacks.empty() ? op.layers(t, operands, settings) : lacking;
  }
  // A layer that took on a bias has changed what its top means.
  if (std::ranges::none_of(operands,
                           [&](const Value& x) { return !x.blob.empty() && x.blob == y->blob; }))
    y->curves = std::move(curves);
  return *y;
}

Value elementwise_rule(Translation& t, const Elementwise& op, const Node& node) {
  const std::string& type = node.proto.op_type();
  if (type == "Selu" && std::abs(node.number("gamma", 1.0507) - 1.0507) > 1e-4)
    unsupported("with a gamma of its own");
  if (type == "Clip") {
    return applied(t, op, node,
                   {node[0], node.has(1) ? node[1] : scalar_value(node.number("min", -INFINITY)),
                    node.has(2) ? node[2] : scalar_value(node.number("max", INFINITY))});
  }
  if (type == "Where" && node[0].is_constant() && node[0].count() == 1)
    return expand(t, node[node[0].scalar() != 0 ? 1 : 2],
                  common_shape({node[0], node[1], node[2]}));
  if (type == "Sum" || type == "Max" || type == "Min") {
    Value y = node[0];
    for (std::size_t i = 1; i < node.inputs.size(); ++i) y = applied(t, op, node, {y, node[i]});
    return y;
  }
  Values operands;
  for (std::size_t i = 0; i < op.operands; ++i) operands.push_back(node[i]);
  return applied(t, op, node, operands);
}

}  // namespace

Rules elementwise_rules() {
  Rules rules;
  for (const auto& group : {arithmetic_ops(), activation_ops()}) {
    for (const auto& entry : group)
      rules[entry.first] = [op = entry.second](Translation& t, const Node& node) {
        return Values{elementwise_rule(t, op, node)};
      };
  }
  return rules;
}

}  // namespace learner::models::importer
