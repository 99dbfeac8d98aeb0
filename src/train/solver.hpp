#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "base/clock.hpp"
#include "format/solver_spec.hpp"
#include "train/rate_schedule.hpp"
#include "train/snapshot.hpp"
#include "train/tester.hpp"

namespace learner {

struct SolverOptions {
  std::vector<Path> weights = {};  // They replace the solver's own.
  std::optional<Path> snapshot = {};
  std::optional<int> batch_size = {};  // Of the training net.
  std::optional<double> epochs = {};   // They replace max_iter.
  std::optional<Spread> spread = {};   // By default the world's hosts, with the usual exchange.
  int timing_interval = 0;             // The exchange is timed in each step that is a multiple.
  std::set<Fusion> left_out = {};
  std::function<Requests()> take_requests = [] { return Requests{}; };
};

// One rank's part of a training run. All ranks make the same calls.
class Solver : Immovable {
 public:
  // Tries all that could fail later: the nets, their data, the weights and the snapshot folder.
  Solver(World& world, Device& device, SolverSpec spec, const SolverOptions& options);

  // Trains until max_iter or a request to stop, and takes the last snapshot and test.
  void solve();

  // One iteration, with the test before it and the snapshot after it if they are due.
  void step();

  const Session& session() const { return session_; }

 private:
  struct Launched {
    int iteration;
    float rate;
  };

  Solver(World& world, Device& device, SolverSpec spec, const SolverOptions& options,
         const std::optional<Snapshot>& snapshot);

  void load_state(const SolverOptions& options, const std::optional<Snapshot>& snapshot);
  void set_epochs(double epochs);
  void log_times(const PassTimes& times);
  Index samples_per_step() const;
  bool is_due(int interval) const { return interval > 0 && iteration_ % interval == 0; }

  // Acts on the reports of all launched steps but the last `unread`.
  void read_reports(std::size_t unread = 0);
  double smoothed_loss(double loss);
  // This rank's requests that have not gone out yet, with those that are new.
  Requests& own_requests();
  void test();
  void snapshot();

  SolverSpec spec_;
  const caffe::SolverParameter& param_ = spec_.param;
  RateSchedule schedule_{spec_};
  const std::function<Requests()> take_requests_;
  const int timing_interval_;
  const Model model_;
  Session session_;
  SnapshotForm snapshot_form_;
  std::optional<NetRunner> runner_;
  std::deque<Tester> testers_;

  int iteration_ = 0;
  Index samples_ = 0;
  std::optional<int> last_snapshot_;
  std::deque<Launched> launched_;
  std::deque<double> recent_losses_;
  Recordings last_recordings_;
  Requests own_requests_;  // They go out with the next step.
  bool stop_requested_ = false;
  bool snapshot_requested_ = false;
  Stopwatch since_display_;
  int last_display_ = 0;
};

}  // namespace learner
