#include "train/schedules.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "base/text.hpp"
#include "caffe/format/solver_spec.hpp"

namespace learner::train {
namespace {

using Param = caffe::SolverParameter;

double fixed(const Param& /*param*/, int /*iteration*/) { return 1; }

double stepped(const Param& param, int iteration) {
  const int steps = iteration / param.stepsize();
  return std::pow(param.gamma(), steps);
}

// As in Caffe, they are passed in the order of the file, and at most one per iteration.
int stepvalues_reached(const Param& param, int iteration) {
  int count = 0;
  for (Index at = -1; count < param.stepvalue_size(); ++count) {
    at = std::max<Index>(param.stepvalue(count), at + 1);
    if (at > iteration) break;
  }
  return count;
}

double multistep(const Param& param, int iteration) {
  return std::pow(param.gamma(), stepvalues_reached(param, iteration));
}

double exponential(const Param& param, int iteration) { return std::pow(param.gamma(), iteration); }

double inverse(const Param& param, int iteration) {
  return std::pow(1 + double{param.gamma()} * iteration, -param.power());
}

double polynomial(const Param& param, int iteration) {
  return std::pow(1 - static_cast<double>(iteration) / param.max_iter(), param.power());
}

int warm_up_steps(const Param& param) { return param.rampup_interval() + param.warmup_iter(); }

// No fork defines it. Unlike theirs, it starts to fall only when the warm-up has reached base_lr.
double cosine(const Param& param, int iteration) {
  const double start = warm_up_steps(param);
  const double share = std::min((iteration - start) / std::max(param.max_iter() - start, 1.0), 1.0);
  return (1 + std::cos(std::numbers::pi * share)) / 2;
}

double sigmoid(const Param& param, int iteration) {
  return 1 / (1 + std::exp(-param.gamma() * (static_cast<double>(iteration) - param.stepsize())));
}

ops::TrustRule trust_of(const caffe::SolverParameter& param) {
  if (param.local_lr_auto()) return {ops::TrustRule::Kind::lars, param.local_gw_ratio()};
  if (!param.larc()) return {};
  return {ops::TrustRule::Kind::larc, param.larc_eta(), param.larc_policy() == "clip",
          param.larc_turbo()};
}

ops::Descent descent_of(const caffe::SolverParameter& param) {
  const ops::Descent::Method method = descent_method(param.type());
  return {method, param.delta(),
          method == ops::Descent::Method::rmsprop ? param.rms_decay() : param.momentum2()};
}

}  // namespace

RateSchedule::RateSchedule(const caffe::SolverSpec& solver)
    : param_(solver.param), origin_(solver.origin) {
  read_policy();
  if (factor_ == stepped && param_.stepsize() < 1 && param_.stepsize_epochs() == 0) {
    solver.origin.fail("stepsize", "lr_policy \"step\" needs a stepsize of at least 1");
  }
  if (!std::isfinite(param_.gamma()) || (factor_ != sigmoid && param_.gamma() < 0)) {
    solver.origin.fail("gamma", "gamma is {:g}; it must be at least 0", param_.gamma());
  }
  if (!std::isfinite(param_.power()) || (factor_ == polynomial && param_.power() < 0)) {
    solver.origin.fail("power", "power is {:g}; it must be at least 0", param_.power());
  }
}

void RateSchedule::read_policy() {
  const std::map<std::string, Factor> policies{
      {"fixed", fixed},     {"step", stepped},  {"multistep", multistep},
      {"exp", exponential}, {"inv", inverse},   {"poly", polynomial},
      {"sigmoid", sigmoid}, {"cosine", cosine}, {"plateau", fixed}};
  const auto policy = policies.find(param_.lr_policy());
  if (policy == policies.end()) {
    std::vector<std::string> names;
    names.reserve(policies.size());
    for (const auto& entry : policies) names.push_back(entry.first);
    origin_.fail("lr_policy", "lr_policy is \"{}\"; it must be one of {}", param_.lr_policy(),
                 fmt::join(names, ", "));
  }
  factor_ = policy->second;
}

void RateSchedule::check_fields() const {
  if (param_.max_iter() == 0) return;
  if (!param_.has_base_lr())
    origin_.fail("base_lr", "it has no base_lr, so the learning rate would be 0");
  const bool uses_gamma = factor_ == stepped || factor_ == multistep || factor_ == exponential;
  const bool would_stall = param_.lr_policy() == "plateau" ||
                           (uses_gamma && factor_(param_, param_.max_iter() - 1) == 0);
  if (would_stall && !param_.has_gamma()) {
    origin_.fail("lr_policy",
                 "lr_policy \"{}\" needs a gamma, such as 0.1; without one the learning rate would "
                 "fall to 0",
                 param_.lr_policy());
  }
}

int RateSchedule::step(int iteration) const {
  if (factor_ == stepped) return std::max(iteration, 0) / param_.stepsize();
  return factor_ == multistep ? stepvalues_reached(param_, iteration) : 0;
}

compiler::StepSize RateSchedule::at(int iteration) const {
  const double rate = std::max<double>(
      iteration < warm_up_steps(param_) ? warm_up_rate(iteration) : policy_rate(iteration),
      param_.min_lr());
  const double keep = momentum(iteration, rate);
  const double steps = iteration + 1.0;
  const double correction =
      std::sqrt(1 - std::pow(param_.momentum2(), steps)) / (1 - std::pow(keep, steps));
  return {static_cast<float>(rate), static_cast<float>(keep),
          static_cast<float>(history_gain(iteration, rate)),
          descent_method(param_.type()) >= ops::Descent::Method::adam
              ? static_cast<float>(correction)
              : 1,
          // Early on, the average must forget the first weights quickly.
          std::min(param_.average_decay(), static_cast<float>(steps / (steps + 9)))};
}

// Intel's is linear, and NVIDIA's quadratic.
double RateSchedule::warm_up_rate(int iteration) const {
  const double share = static_cast<double>(iteration) / warm_up_steps(param_);
  if (param_.warmup_iter() > 0) {
    return std::lerp(param_.warmup_start_lr(), param_.base_lr(), share);
  }
  return std::lerp(param_.rampup_lr(), param_.base_lr(), share * share);
}

double RateSchedule::policy_rate(int iteration) const {
  const double end = factor_ == polynomial || factor_ == cosine ? param_.min_lr() : 0;
  const double drops = param_.lr_policy() == "plateau" ? std::pow(param_.gamma(), plateaus_) : 1;
  return (param_.base_lr() - end) * factor_(param_, iteration) * drops + end;
}

double RateSchedule::momentum(int iteration, double rate) const {
  double value = param_.momentum();
  if (param_.momentum_policy() == "poly") {
    const double share = static_cast<double>(iteration) / param_.max_iter();
    value += (param_.max_momentum() - value) * std::pow(share, param_.momentum_power());
  } else if (param_.momentum_policy() == "opt") {
    value = std::pow(1 - std::sqrt(rate) / 2, 2);
    if (param_.has_max_momentum()) value = std::min<double>(value, param_.max_momentum());
  }
  return value;
}

// The momentum buffer includes the previous learning rate, and Intel's warm-up rescales it to this
// one.
double RateSchedule::history_gain(int iteration, double rate) const {
  if (iteration == 0 || iteration >= param_.warmup_iter()) return 1;
  const double earlier = std::max<double>(warm_up_rate(iteration - 1), param_.min_lr());
  return earlier > 0 ? rate / earlier : 1;
}

ops::Descent::Method descent_method(const std::string& type) {
  return static_cast<ops::Descent::Method>(std::ranges::find(caffe::kSolverTypes, type) -
                                           caffe::kSolverTypes.begin());
}

ops::UpdateRule update_rule_of(const caffe::SolverParameter& param) {
  return {.weight_decay = param.weight_decay(),
          .l1_decay = param.regularization_type() == "L1",
          .clip_norm = param.clip_gradients(),
          .trust = trust_of(param),
          .descent = descent_of(param),
          .averages = param.average_decay() > 0};
}

}  // namespace learner::train
