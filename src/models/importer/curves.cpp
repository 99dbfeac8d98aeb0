#include "models/importer/curves.hpp"

#include <cfloat>

namespace learner::models::importer {
namespace {

// Activations that exporters spell with several ops.
struct Activation {
  const char *type, *settings;
  double (*function)(double);
};

const std::array kActivations{
    Activation{"ReLU", "", [](double x) { return std::max(x, 0.0); }},
    Activation{"ReLU6", "", [](double x) { return std::clamp(x, 0.0, 6.0); }},
    Activation{"GELU", "", exact_gelu},
    Activation{"GELU", "gelu_param { approximate: true }", tanh_gelu},
    Activation{"Swish", "", [](double x) { return x * logistic(x); }},
    Activation{"Swish", "swish_param { beta: 1.702 }",
               [](double x) { return x * logistic(1.702 * x); }},
    Activation{"HardSwish", "", [](double x) { return x * unit_ramp(x / 6 + 0.5); }},
    Activation{"HardSigmoid", "", [](double x) { return unit_ramp(x / 6 + 0.5); }},
    Activation{"Mish", "", [](double x) { return x * std::tanh(soft_plus(x)); }}};

// Dense where activations bend, and far out and close to 0 to notice a clip or a threshold.
const Numbers kPoints = [] {
  Numbers points;
  for (const double size : {1e9, 1e4, 20.0, 0.03, 1e-3, 1e-6, 1e-12})
    points.insert(points.end(), {-size, size});
  for (int i = -32; i <= 32; ++i) points.push_back(i * 0.247);
  return points;
}();

// The factor by which a curve is this activation, if there is one.
std::optional<double> factor_of(const Activation& activation, const Numbers& curve) {
  constexpr double kTolerance = 1e-5;
  const double factor = curve.back() / activation.function(kPoints.back());
  for (std::size_t i = 0; i < kPoints.size(); ++i) {
    const double expected = activation.function(kPoints[i]);
    // Far below 0, even a tiny value is there on purpose, such as to guard a logarithm.
    const double slack = kPoints[i] < -100 ? 0 : std::min(std::abs(kPoints[i]), 1.0);
    if (!(std::abs(curve[i] / factor - expected) <=
          kTolerance * (slack + std::abs(expected)) + DBL_MIN))
      return std::nullopt;
  }
  return std::abs(factor - 1) < kTolerance ? 1 : factor;
}

}  // namespace

std::vector<Curve> curves_of(const Values& operands,
                             const std::function<double(const Operands&)>& function) {
  constexpr std::size_t kMostRoots = 8;
  const auto own_curves = [](const Value& x) {
    std::vector<Curve> curves = x.curves;
    if (!x.blob.empty()) curves.push_back({x.blob, kPoints});
    return curves;
  };
  std::vector<Curve> result;
  for (Curve curve : own_curves(*std::ranges::find(operands, false, &Value::is_constant))) {
    std::vector<Numbers> columns;
    for (const Value& x : operands) {
      if (x.is_constant() && x.count() == 1 && !x.learns)
        columns.emplace_back(kPoints.size(), x.scalar());
      for (const Curve& other : own_curves(x)) {
        if (other.root != curve.root) continue;
        columns.push_back(other.values);
        break;
      }
    }
    if (columns.size() != operands.size()) continue;
    for (std::size_t i = 0; i < kPoints.size(); ++i) {
      Operands at{};
      for (std::size_t k = 0; k < columns.size(); ++k) at.at(k) = columns[k][i];
      curve.values[i] = function(at);
    }
    result.push_back(std::move(curve));
  }
  if (result.size() > kMostRoots) result.erase(result.begin());
  return result;
}

std::optional<Value> recognised(Translation& t, const std::vector<Curve>& curves,
                                const Shape& shape) {
  for (const Curve& curve : curves) {
    const Value root = t.value_of(curve.root);
    for (const Activation& activation : kActivations) {
      const std::optional<double> factor = factor_of(activation, curve.values);
      if (factor && root.shape == shape)
        return power(t, t.emit(activation.type, {root}, activation.settings), 1, *factor);
    }
  }
  return std::nullopt;
}

}  // namespace learner::models::importer
