#pragma once

#include "caffe/format/schema.hpp"
#include "caffe/format/solver_spec.hpp"
#include "compiler/graph/op.hpp"
#include "compiler/ops/update.hpp"

namespace learner::train {

// The solver's warm-up, lr_policy and momentum_policy.
class RateSchedule {
 public:
  explicit RateSchedule(const caffe::SolverSpec& solver);

  // Throws if a field that was left out would bring the learning rate to 0 before max_iter.
  void check_fields() const;

  compiler::StepSize at(int iteration) const;

  // Call it again after lr_policy has changed.
  void read_policy();

  // How often the policy "plateau" has lowered the rate so far.
  void set_plateaus(int count) { plateaus_ = count; }

  // Caffe's current_step, which snapshots hold, once that iteration has begun.
  int step(int iteration) const;

 private:
  using Factor = double (*)(const caffe::SolverParameter& param, int iteration);

  double warm_up_rate(int iteration) const;
  double policy_rate(int iteration) const;
  double momentum(int iteration, double rate) const;
  double history_gain(int iteration, double rate) const;

  const caffe::SolverParameter& param_;
  const caffe::Origin& origin_;
  Factor factor_ = nullptr;
  int plateaus_ = 0;
};

// For one of kSolverTypes.
ops::Descent::Method descent_method(const std::string& type);

ops::UpdateRule update_rule_of(const caffe::SolverParameter& param);

}  // namespace learner::train
