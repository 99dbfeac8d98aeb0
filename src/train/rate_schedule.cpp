#include "train/rate_schedule.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "base/text.hpp"

namespace learner {
namespace {

using Param = caffe::SolverParameter;

double fixed(const Param& /*param*/, int /*iteration*/, int& /*step*/) { return 1; }

double stepped(const Param& param, int iteration, int& step) {
  step = iteration / param.stepsize();
  return std::pow(param.gamma(), step);
}

double multistep(const Param& param, int iteration, int& step) {
  if (step < param.stepvalue_size() && iteration >= param.stepvalue(step)) ++step;
  return std::pow(param.gamma(), step);
}

double exponential(const Param& param, int iteration, int& /*step*/) {
  return std::pow(param.gamma(), iteration);
}

double inverse(const Param& param, int iteration, int& /*step*/) {
  return std::pow(1 + double{param.gamma()} * iteration, -param.power());
}

double polynomial(const Param& param, int iteration, int& /*step*/) {
  return std::pow(1 - static_cast<double>(iteration) / param.max_iter(), param.power());
}

double sigmoid(const Param& param, int iteration, int& /*step*/) {
  return 1 / (1 + std::exp(-param.gamma() * (static_cast<double>(iteration) - param.stepsize())));
}

}  // namespace

RateSchedule::RateSchedule(const SolverSpec& solver) : param_(solver.param) {
  const std::map<std::string, Factor> policies{
      {"fixed", fixed}, {"step", stepped},    {"multistep", multistep}, {"exp", exponential},
      {"inv", inverse}, {"poly", polynomial}, {"sigmoid", sigmoid}};
  const auto policy = policies.find(param_.lr_policy());
  if (policy == policies.end()) {
    std::vector<std::string> names;
    names.reserve(policies.size());
    for (const auto& entry : policies) names.push_back(entry.first);
    solver.origin.fail("lr_policy", "lr_policy is \"{}\"; it must be one of {}", param_.lr_policy(),
                       fmt::join(names, ", "));
  }
  factor_ = policy->second;
  if (factor_ == stepped && param_.stepsize() < 1) {
    solver.origin.fail("stepsize", "lr_policy \"step\" needs a stepsize of at least 1");
  }
  if (!std::isfinite(param_.gamma()) || (factor_ != sigmoid && param_.gamma() < 0)) {
    solver.origin.fail("gamma", "gamma is {:g}; it must be at least 0", param_.gamma());
  }
  if (!std::isfinite(param_.power()) || (factor_ == polynomial && param_.power() < 0)) {
    solver.origin.fail("power", "power is {:g}; it must be at least 0", param_.power());
  }
}

float RateSchedule::next(int iteration) {
  return static_cast<float>(param_.base_lr() * factor_(param_, iteration, step_));
}

}  // namespace learner
