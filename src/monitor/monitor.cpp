#include "monitor/monitor.hpp"

#include <glog/logging.h>

#include <utility>

#include "base/text.hpp"
#include "distributed/comm/environment.hpp"
#include "train/snapshot_writer.hpp"

namespace learner {
namespace {

// An output with more is a whole blob, which makes no curves.
constexpr std::size_t kMostValuesOfOutput = 100;

constexpr int kUsualInterval = 100;

std::optional<double> records_of(const CompiledNet& net) {
  if (net.sources.empty()) return std::nullopt;
  return static_cast<double>(net.sources.front()->size());
}

}  // namespace

Monitor::Monitor(Replica& replica, const SolverSpec& solver, const Net& runner,
                 const std::optional<JobInfo>& job, bool is_trial)
    : world_(replica.world),
      param_(solver.param),
      samples_per_step_(static_cast<double>(replica.model.nets.front().batch() *
                                            param_.iter_size() * world_.size())),
      records_(records_of(replica.model.nets.front())),
      clock_(replica.device, runner) {
  if (!world_.is_root() || !job) return;
  adviser_.emplace(JobLayout{job->placements,
                             replica.model.nets.front().program.parallel.options.compresses,
                             is_supervised()});
  try {
    folder_ = run_folder_of(solver, *job, is_trial);
    recorder_.emplace(folder_);
  } catch (const Error& error) {
    if (job->run_dir) fail("--run_dir: {}", error.what());
    if (plans_snapshots(param_))
      fail("the run cannot be recorded: {}; give a --run_dir", error.what());
    LOG(WARNING) << fmt::format("The run is not recorded: {}; give a --run_dir", error.what());
  }
}

void Monitor::open(runs::Opening opening) {
  if (!recorder_) return;
  opening.folder = folder_;
  LOG(INFO) << "Recording the run in " << folder_.string();
  recorder_->open(std::move(opening));
}

void Monitor::show(Position position, double loss) {
  if (world_.is_root()) progress_.reach(position.step + 1, position.samples, loss);
}

void Monitor::show_testing() const {
  if (world_.is_root()) progress_.show_testing();
}

runs::Metrics Monitor::metrics_at(Position position,
                                  const std::vector<OutputValues>& outputs) const {
  runs::Metrics metrics{.step = position.step, .time = runs::seconds_since_1970()};
  if (records_) metrics.values["epoch"] = static_cast<double>(position.samples) / *records_;
  for (const OutputValues& output : outputs) {
    const std::size_t count = output.values.size();
    for (std::size_t i = 0; i < count && count <= kMostValuesOfOutput; ++i) {
      metrics.outputs[composed(output.name) + (count == 1 ? "" : fmt::format("[{}]", i))] =
          output.values[i];
    }
  }
  return metrics;
}

void Monitor::record(runs::Metrics metrics) {
  LOG_IF(WARNING, !metrics.advice.empty()) << metrics.advice;
  if (recorder_) recorder_->add(std::move(metrics));
}

bool Monitor::is_due(int step) const {
  return step % (param_.display() > 0 ? param_.display() : kUsualInterval) == 0;
}

std::vector<RankLoad> Monitor::add_times(runs::Metrics& metrics) {
  const Index steps = clock_.steps();
  std::vector<RankLoad> ranks = world_.gather(clock_.take());
  // The first step also starts the loader, and on a GPU loads its code.
  if (steps == 0 || !std::exchange(is_warm_, true)) return ranks;
  metrics.values["images_per_second"] = samples_per_step_ / ranks.front().times.whole();
  metrics.timed_steps = steps;
  for (const RankLoad& rank : ranks) metrics.ranks.push_back(rank.times);
  if (adviser_) metrics.advice = adviser_->consider(ranks, steps);
  return ranks;
}

void Monitor::record_step(Position position, double loss, double rate,
                          const std::vector<OutputValues>& outputs) {
  const Stopwatch watch;
  runs::Metrics metrics = metrics_at(position, outputs);
  metrics.values.insert({{"loss", loss}, {"lr", rate}});
  const std::vector<RankLoad> ranks = add_times(metrics);
  LOG_IF(INFO, param_.display() > 0) << time_split_line(ranks);
  record(std::move(metrics));
  own_seconds_ += watch.seconds();
}

void Monitor::record_end(Position position, std::optional<double> loss) {
  runs::Metrics metrics = metrics_at(position, {});
  if (loss) metrics.values["loss"] = *loss;
  add_times(metrics);
  if (adviser_ && metrics.advice.empty()) metrics.advice = adviser_->conclude();
  // A run that is resumed from here has a line for this step then.
  if (loss || !metrics.advice.empty()) record(std::move(metrics));
}

void Monitor::record_test(Position position, int net, const std::vector<OutputValues>& outputs) {
  runs::Metrics metrics = metrics_at(position, outputs);
  metrics.test_net = net;
  record(std::move(metrics));
}

std::function<void()> Monitor::flush() {
  if (!recorder_) return [] {};
  return recorder_->flush();
}

void Monitor::finish() {
  constexpr double kMostSeconds = 30;
  if (!recorder_) return;
  const double seconds =
      own_seconds_ + recorder_->finish(std::min(world_.stall_timeout(), kMostSeconds));
  VLOG(1) << fmt::format("Recording took {:.3f} ms in all", 1e3 * seconds);
  if (!recorder_->failure().empty())
    fail("the run's records are not whole: {}", recorder_->failure());
}

}  // namespace learner
