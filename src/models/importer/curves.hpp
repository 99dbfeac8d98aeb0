#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "models/importer/translation.hpp"

namespace learner::models::importer {

constexpr std::size_t kMostOperands = 3;
using Operands = std::array<double, kMostOperands>;

inline double logistic(double x) { return 1 / (1 + std::exp(-x)); }
inline double soft_plus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
inline double unit_ramp(double x) { return std::clamp(x, 0.0, 1.0); }
inline double exact_gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
inline double tanh_gelu(double x) {
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

// The curves of a function of these operands: one for each blob that all of them are functions of,
// the earliest first.
std::vector<Curve> curves_of(const Values& operands,
                             const std::function<double(const Operands&)>& function);

// If one of the curves is a known activation, adds that layer.
std::optional<Value> recognised(Translation& t, const std::vector<Curve>& curves,
                                const Shape& shape);

}  // namespace learner::models::importer
