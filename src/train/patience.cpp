#include "train/patience.hpp"

#include <glog/logging.h>

#include <cmath>

#include "base/text.hpp"

namespace learner::train {
namespace {

bool is_accuracy(const caffe::NetSpec& net, const std::string& top) {
  const caffe::LayerSpec& layer = net.layers[caffe::top_named(net, top).layer];
  return layer.role() == caffe::Role::score && layer.classifier();
}

}  // namespace

std::optional<BestOutput> find_best_output(const caffe::SolverSpec& solver,
                                           const engine::Model& model) {
  const auto& [param, origin] = solver;
  const std::string& name = param.snapshot_best();
  if (name.empty()) return std::nullopt;
  if (model.nets.size() == 1 || !caffe::has_test_times(param))
    origin.fail("snapshot_best",
                "snapshot_best needs tests; set test_interval or test_epochs, and give the net a "
                "data layer for the TEST phase");
  std::vector<std::string> names;
  for (std::size_t net = 1; net < model.nets.size(); ++net) {
    if (caffe::test_batches(param, net - 1) == 0) continue;
    const std::vector<compiler::ResultLayout::Output>& outputs =
        model.nets[net].program.result.outputs;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].count != 1) continue;
      if (outputs[i].name == name)
        return BestOutput{net - 1, i, is_accuracy(model.specs[net], name)};
      names.push_back(outputs[i].name);
    }
    std::size_t next = outputs.size();  // A test gives its metrics after the others.
    for (const caffe::NetGraph::Layer& layer : model.nets[net].net.layers) {
      for (int i = 0; layer.metric && i < layer.spec.param.top_size(); ++i, ++next) {
        names.push_back(layer.spec.param.top(i));
        if (names.back() == name) return BestOutput{net - 1, next, i >= layer.metric->errors};
      }
    }
  }
  origin.fail("snapshot_best",
              "snapshot_best is \"{}\", but the test outputs with one value are: {}", name,
              join_first(names, ", "));
}

Patience::Patience(Solver& solver)
    : solver_(solver),
      watched_(caffe::watches_tests(param_)
                   ? find_best_output(solver.spec(), solver.replica().model)
                   : std::nullopt),
      state_(solver.start().position().patience()) {
  solver.schedule().set_plateaus(static_cast<int>(state_.drops()));
  if (!watched_) return;
  std::uint64_t subject =
      checksum(param_.snapshot_best(), caffe::test_batches(param_, watched_->test_net).value_or(0));
  for (const auto& source : solver.replica().model.nets[watched_->test_net + 1].sources)
    subject += source->fingerprint();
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
