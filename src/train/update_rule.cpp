#include "train/update_rule.hpp"

#include <algorithm>

#include "format/solver_spec.hpp"

namespace learner {
namespace {

ops::TrustRule trust_of(const caffe::SolverParameter& param) {
  if (param.local_lr_auto()) return {ops::TrustRule::Kind::lars, param.local_gw_ratio()};
  if (!param.larc()) return {};
  return {ops::TrustRule::Kind::larc, param.larc_eta(), param.larc_policy() == "clip",
          param.larc_turbo()};
}

ops::Descent descent_of(const caffe::SolverParameter& param) {
  const auto method = static_cast<ops::Descent::Method>(
      std::ranges::find(kSolverTypes, param.type()) - kSolverTypes.begin());
  return {method, param.delta(),
          method == ops::Descent::Method::rmsprop ? param.rms_decay() : param.momentum2()};
}

}  // namespace

ops::UpdateRule update_rule_of(const caffe::SolverParameter& param) {
  return {.weight_decay = param.weight_decay(),
          .l1_decay = param.regularization_type() == "L1",
          .clip_norm = param.clip_gradients(),
          .trust = trust_of(param),
          .descent = descent_of(param)};
}

}  // namespace learner
