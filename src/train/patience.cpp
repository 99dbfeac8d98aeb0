#include "train/patience.hpp"

#include <glog/logging.h>

#include <cmath>

#include "base/text.hpp"

namespace learner::train {

Patience::Patience(Solver& solver, Snapshots& snapshots)
    : solver_(solver),
      watched_(caffe::watches_tests(param_) ? snapshots.best_output() : std::nullopt),
      state_(solver.start().position().patience()) {
  solver.schedule().set_plateaus(static_cast<int>(state_.drops()));
  if (!watched_) return;
  const std::uint64_t subject =
      checksum(param_.snapshot_best(),
               caffe::test_batches(param_, watched_->test_net).value_or(0)) +
      snapshots.tested_fingerprint();
  // The next test then counts as an improvement.
  if (state_.subject() != subject) state_.clear_best();
  state_.set_subject(subject);
}

void Patience::test_ended(std::size_t net, const engine::Scores& scores) {
  if (!watched_ || watched_->test_net != net) return;
  // Only rank 0 has the values of a metric.
  const double value = solver_.world().from_root(
      solver_.world().is_root() ? scores.outputs[watched_->output].values.front() : 0);
  const double gain = (value - state_.best()) * (watched_->is_higher_better ? 1 : -1);
  if (std::isfinite(value) && (!state_.has_best() || gain > param_.min_improvement())) {
    state_.set_best(value);
    state_.set_tests_since_best(0);
    state_.set_tests_on_plateau(0);
    return;
  }
  state_.set_tests_since_best(state_.tests_since_best() + 1);
  state_.set_tests_on_plateau(state_.tests_on_plateau() + 1);
  const std::string cause = fmt::format(
      "The {} has not improved{} in {}", param_.snapshot_best(),
      param_.min_improvement() > 0 ? fmt::format(" by more than {:g}", param_.min_improvement())
                                   : "",
      counted(state_.tests_since_best(), "test"));
  if (param_.stop_patience() > 0 && state_.tests_since_best() >= param_.stop_patience()) {
    LOG(INFO) << cause << ", so the training ends";
    return solver_.finish_early();
  }
  if (param_.lr_policy() != "plateau" || state_.tests_on_plateau() < param_.plateau_patience())
    return;
  state_.set_tests_on_plateau(0);
  state_.set_drops(state_.drops() + 1);
  solver_.schedule().set_plateaus(static_cast<int>(state_.drops()));
  LOG(INFO) << fmt::format("{}, so the learning rate is now {:g}", cause,
                           solver_.schedule().at(solver_.iteration()).rate);
}

void Patience::save(wire::RunPosition& position) {
  if (watched_) *position.mutable_patience() = before_tests_.value_or(state_);
}

}  // namespace learner::train
