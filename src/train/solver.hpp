#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "base/concurrency.hpp"
#include "base/process.hpp"
#include "caffe/format/solver_spec.hpp"
#include "engine/evaluation.hpp"
#include "monitor/monitor.hpp"
#include "train/resume.hpp"
#include "train/schedules.hpp"
#include "train/snapshot_writer.hpp"
#include "train/testing.hpp"

namespace learner {

struct SolverOptions {
  std::vector<Path> weights = {};  // They replace the solver's own.
  Resume resume = {};
  bool overwrites = false;             // A fresh run deletes an earlier one's snapshots.
  std::optional<int> batch_size = {};  // Of the training net.
  std::optional<double> epochs = {};   // They replace max_iter.
  std::optional<DataParallelConfig> parallel =
      {};                   // By default the world's hosts, with the usual exchange.
  int timing_interval = 0;  // The exchange is timed in each step that is a multiple.
  std::set<Fusion> left_out = {};
  MemoryOptions memory = {};
  std::optional<JobInfo> job = {};
  std::function<SignalRequests()> take_requests = [] { return SignalRequests{}; };
};

// One rank's part of a training run. All ranks make the same calls.
class Solver : Immovable {
 public:
  // Tries all that could fail later: the nets, their data, the weights and the snapshot folder.
  Solver(World& world, Device& device, const SolverSpec& spec, const SolverOptions& options);

  // Trains until max_iter or a request to stop, and takes the last snapshot and test.
  void solve();

  // One iteration, with the test before it and the snapshot after it if they are due.
  void step();

  const Replica& replica() const { return replica_; }

 private:
  struct Enqueued {
    int iteration;
    float rate;
    Index first_sample;
  };

  Solver(World& world, Device& device, SolverSpec spec, const SolverOptions& options, Start start);

  void open_nets(const wire::RunPosition& position);
  void set_epochs(double epochs);
  void log_times(const PassTimes& times);
  Index samples_per_step() const;
  bool is_due(int interval) const { return interval > 0 && iteration_ % interval == 0; }

  // The loss of one more pass, which also shows whether the last snapshot is sound.
  double final_loss();
  // Acts on the reports of all launched steps but the last `unread`.
  void read_results(std::size_t unread = 0);
  [[noreturn]] void diverge(Enqueued step, double loss);
  double smoothed_loss(double loss);
  // This rank's requests that have not gone out yet, with those that are new.
  Requests& own_requests();
  void test();
  Scores run_test(Tester& tester);
  // Of the samples and the recurrent state of all nets.
  wire::RunPosition gather_position();
  void snapshot();

  SolverSpec spec_;
  const caffe::SolverParameter& param_ = spec_.param;
  const RateSchedule schedule_{spec_};
  const std::function<SignalRequests()> take_requests_;
  const std::unique_ptr<SnapshotFolder> folder_;  // On rank 0, like the snapshotter.
  const int timing_interval_;
  const std::vector<NetSpec> nets_;
  const Model model_;
  const std::optional<BestOutput> best_output_ = find_best_output(spec_, model_);
  std::uint64_t tested_fingerprint_ = 0;  // Of the data of that output.
  const SnapshotOptions snapshot_options_ = snapshot_options(spec_, model_);
  Replica replica_;
  const wire::RunPosition::Conditions conditions_ = conditions_of(replica_);
  std::optional<Snapshotter> snapshotter_;
  std::optional<Net> runner_;
  std::deque<Tester> testers_;
  std::optional<Monitor> monitor_;

  int iteration_ = 0;
  Index samples_ = 0;
  std::optional<int> last_snapshot_;
  // A resumed run repeats its iteration's test, so a snapshot holds the position before that.
  std::optional<wire::RunPosition> before_test_;
  std::deque<Enqueued> enqueued_;
  std::deque<double> recent_losses_;
  Recordings last_recordings_;
  Requests own_requests_;  // They go out with the next step.
  bool stop_requested_ = false;
  bool snapshot_requested_ = false;
  Stopwatch since_display_;
  int last_display_ = 0;
};

}  // namespace learner
