// The elementwise layers, and their cases.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "train/selftest/reference.hpp"

namespace learner::train::selftest {
namespace {

using Param = caffe::LayerParameter;

template <double (*kFunction)(double, const Param&)>
Arrays each_value(const ReferenceCall& call) {
  Array y = call.bottoms[0];
  for (double& value : y.values) value = kFunction(value, call.param());
  return {y};
}

double relu(double x, const Param& p) { return x > 0 ? x : x * p.relu_param().negative_slope(); }
double sigmoid(double x, const Param& /*p*/) { return 1 / (1 + std::exp(-x)); }
double tangent(double x, const Param& /*p*/) { return std::tanh(x); }
double absolute(double x, const Param& /*p*/) { return std::abs(x); }
double softplus(double x, const Param& /*p*/) { return std::log1p(std::exp(x)); }
double elu(double x, const Param& p) { return x > 0 ? x : p.elu_param().alpha() * std::expm1(x); }
double swish(double x, const Param& p) { return x * sigmoid(x * p.swish_param().beta(), p); }
double relu6(double x, const Param& /*p*/) { return std::clamp(x, 0.0, 6.0); }
double mish(double x, const Param& p) { return x * std::tanh(softplus(x, p)); }
double threshold(double x, const Param& p) { return x > p.threshold_param().threshold() ? 1 : 0; }

double hard_swish(double x, const Param& /*p*/) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }

double hard_sigmoid(double x, const Param& p) {
  return std::clamp(p.hard_sigmoid_param().alpha() * x + p.hard_sigmoid_param().beta(), 0.0, 1.0);
}

double gelu(double x, const Param& p) {
  if (!p.gelu_param().approximate()) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

double clip(double x, const Param& p) {
  return std::clamp<double>(x, p.clip_param().min(), p.clip_param().max());
}

double inner(double x, const auto& p) { return p.shift() + p.scale() * x; }
double base(const auto& p) { return p.base() < 0 ? std::exp(1.0) : p.base(); }

double exponential(double x, const Param& p) {
  return std::pow(base(p.exp_param()), inner(x, p.exp_param()));
}

double logarithm(double x, const Param& p) {
  return std::log(inner(x, p.log_param())) / std::log(base(p.log_param()));
}

double power(double x, const Param& p) {
  return std::pow(inner(x, p.power_param()), p.power_param().power());
}

Arrays prelu(const ReferenceCall& call) {
  const Array& x = call.bottoms[0];
  const bool is_shared = call.param().prelu_param().channel_shared();
  return {tabulate(x.shape, [&](const Shape& at) {
    return x[at] * (x[at] > 0 ? 1 : call.blobs[0].values[is_shared ? 0 : at[1]]);
  })};
}

}  // namespace

ReferenceLayers activation_references() {
  return {{"AbsVal", each_value<absolute>},
          {"BNLL", each_value<softplus>},
          {"Clip", each_value<clip>},
          {"ELU", each_value<elu>},
          {"Exp", each_value<exponential>},
          {"GELU", each_value<gelu>},
          {"HardSigmoid", each_value<hard_sigmoid>},
          {"HardSwish", each_value<hard_swish>},
          {"Log", each_value<logarithm>},
          {"Power", each_value<power>},
          {"PReLU", prelu},
          {"ReLU", each_value<relu>},
          {"Sigmoid", each_value<sigmoid>},
          {"Swish", each_value<swish>},
          {"TanH", each_value<tangent>},
          {"Threshold", each_value<threshold>},
          {"ReLU6", each_value<relu6>},
          {"Mish", each_value<mish>}};
}

std::vector<Case> activation_cases() {
  const Shape values{3, 31};
  const auto stretched = [&](const char* type, int scale, const std::string& settings = "") {
    return Case{fmt::format("{} {{ {} }}", type, settings),
                {values},
                {layer("Power", "a", "h", fmt::format("power_param {{ scale: {} }}", scale)),
                 layer(type, "h", "y", settings)}};
  };
  return {
      single("Sigmoid", values, "", ""),
      single("TanH", {3, 32}, "", ""),
      single("AbsVal", values, "", ""),
      single("BNLL", values, "", ""),
      single("ELU", values, "elu_param", "alpha: 0.7"),
      single("Swish", values, "swish_param", "beta: 3"),
      stretched("ReLU6", 8),
      stretched("Mish", 4),
      stretched("GELU", 5),
      stretched("GELU", 4, "gelu_param { approximate: true }"),
      stretched("HardSwish", 5),
      single("HardSigmoid", values, "hard_sigmoid_param", "alpha: 0.9 beta: 0.4"),
      single("Clip", values, "clip_param", "min: -0.5 max: 0.6"),
      single("Threshold", values, "threshold_param", "threshold: 0.2"),
      single("Exp", values, "exp_param", "base: 3 scale: 2 shift: -1"),
      single("Log", values, "log_param", "base: 10 scale: 2 shift: 2.5"),
      single("Power", values, "power_param", "power: 3 scale: 2 shift: 0.5"),
      single("Power", values, "power_param", "power: -0.5 shift: 1.5"),
      single("PReLU", kImage, "prelu_param", ""),
      single("PReLU", values, "prelu_param", "channel_shared: true"),
  };
}

}  // namespace learner::train::selftest
