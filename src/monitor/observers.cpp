#include "monitor/observers.hpp"

#include <glog/logging.h>

#include <cmath>
#include <utility>

#include "monitor/caffe_log.hpp"
#include "monitor/monitor.hpp"
#include "monitor/next_steps.hpp"
#include "monitor/start_log.hpp"
#include "train/patience.hpp"
#include "train/testing.hpp"

namespace learner::monitor {

using backend::PassTimes;

void TrainingLog::start() {
  const double steps_left = std::max(solver_.param().max_iter() - solver_.iteration(), 0);
  log_start(solver_.replica(), solver_.spec(),
            static_cast<double>(solver_.samples()) +
                static_cast<double>(solver_.samples_per_step()) * steps_left);
  caffe_log::solving(solver_.net().plan().net.name);
  since_display_.restart();
}

void TrainingLog::enqueuing(train::NextStep& step) {
  step.is_traced = step.is_traced || solver_.is_due(timing_interval_);
}

// A rank that is ahead also waits for the slowest, so the least wait is the exchange's own cost.
void TrainingLog::step_traced(const std::vector<backend::PlanSpans>& spans) {
  // The last plan is the update.
  const std::vector<PassTimes> all =
      solver_.world().gather(backend::pass_times({spans.begin(), spans.end() - 1}));
  const auto range_of = [&](double PassTimes::*part) {
    const auto [least, most] = std::ranges::minmax(all, {}, part);
    return fmt::format("{:.1f} to {:.1f} ms", 1e3 * least.*part, 1e3 * most.*part);
  };
  LOG(INFO) << fmt::format(
      "Step {} over the ranks: forward and backward {}, exchange {}, waiting for the exchange {}",
      solver_.iteration(), range_of(&PassTimes::whole), range_of(&PassTimes::exchanging),
      range_of(&PassTimes::waiting));
}

void TrainingLog::log_skipped(int iteration, float loss_scale) {
  ++skipped_steps_;
  LOG(INFO) << fmt::format(
      "Step {} is skipped, because its gradients overflowed at a loss scale of {:g}", iteration,
      loss_scale);
  LOG_IF(WARNING, loss_scale < 1 && !std::exchange(has_warned_of_scale_, true))
      << "A loss scale below 1 loses small gradients. If it keeps falling, check the scale of the "
         "data and the loss_weight, or give another --precision";
}

void TrainingLog::step_ended(const train::EndedStep& step) {
  ++steps_;
  if (step.result.was_skipped) log_skipped(step.iteration, step.result.loss_scale.value_or(1));
  if (!step.is_displayed) return;
  log_probes(step.result.plan->net.graph, step.result.probes);
  caffe_log::progress(step.iteration, step.iteration - last_display_, since_display_.seconds(),
                      solver_.param().display(), step.loss);
  caffe_log::train_outputs(step.result.outputs);
  caffe_log::rate(step.iteration, step.rate);
  if (const std::optional<float> scale = step.result.loss_scale)
    LOG(INFO) << fmt::format("Iteration {}, loss scale = {:g}", step.iteration, *scale);
  since_display_.restart();
  last_display_ = step.iteration;
}

void TrainingLog::test_began(std::size_t net) { caffe_log::testing(solver_.iteration(), net); }

void TrainingLog::test_ended(std::size_t net, const engine::Scores& scores) {
  log_probes(solver_.replica().model.nets[net + 1].net.graph, scores.probes);
  if (solver_.param().test_compute_loss()) caffe_log::test_loss(scores.loss);
  caffe_log::test_outputs(scores.outputs);
  LOG_IF(WARNING, !std::isfinite(scores.loss) && solver_.net().plan().program.result.loss_scale)
      << "This test overflowed in fp16, so its scores are wrong. That is usual until BatchNorm has "
         "statistics; if it lasts, give another --precision";
}

void TrainingLog::snapshot_began(const std::string& weights, const std::string& state,
                                 std::vector<std::function<void()>>& /*first*/) {
  const bool is_hdf5 = solver_.param().snapshot_format() == caffe::SolverParameter::HDF5;
  caffe_log::snapshotting_weights(weights, is_hdf5);
  caffe_log::snapshotting_state(state, is_hdf5);
}

void TrainingLog::last_loss(std::optional<double> /*loss*/, std::optional<double> shown) {
  // A few are normal.
  constexpr int kStepsForOneSkip = 10;
  LOG_IF(WARNING, skipped_steps_ > steps_ / kStepsForOneSkip)
      << fmt::format("{} of this job's {} steps overflowed in fp16, and did not train the net",
                     skipped_steps_, steps_);
  if (shown) caffe_log::final_loss(solver_.iteration(), *shown);
  has_stopped_early_ =
      solver_.was_interrupted();  // A stop in the last test comes too late to count.
}

void TrainingLog::finish() { has_stopped_early_ ? caffe_log::stopped_early() : caffe_log::done(); }

train::Snapshots& add_usual_observers(train::Solver& solver, const train::SolverOptions& options,
                                      const std::optional<JobInfo>& job) {
  solver.add<TrainingLog>(job ? job->timing_interval : 0);
  const Monitor& monitor = solver.add<Monitor>(job, train::deletes_earlier_run(options));
  solver.add<train::Tests>();
  train::Snapshots& snapshots = solver.add<train::Snapshots>(options);
  solver.add<train::Patience>(snapshots);
  solver.add<train::OutputFiles>();
  if (job && job->owns_terminal) solver.add<NextSteps>(snapshots, monitor.folder());
  solver.open();
  return snapshots;
}

}  // namespace learner::monitor
