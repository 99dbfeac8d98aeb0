#pragma once

#include "api/live_net.hpp"
#include "api/meeting.hpp"
#include "api/training.hpp"

namespace learner::api {

// A solver as Caffe shows it to scripts. Its nets show the blobs of its last step and tests. It
// takes over its snapshot prefix only when it first needs it, so that a script can restore from
// there. Under mpirun, all ranks make the same calls.
class LiveSolver : Immovable {
 public:
  struct Callback {
    std::function<void()> on_start, on_gradients_ready;
  };

  // A signal has asked the job to stop, and its snapshot is on the disk.
  struct Stopped : std::exception {};

  // `seed` is for a solver without a random_seed. `check_interrupt` is called in each step; what it
  // throws stops the steps on all ranks, and is then thrown again.
  static std::shared_ptr<LiveSolver> create(const std::shared_ptr<Context::Implementation>& context,
                                            const Path& prototxt, const std::string& overrides,
                                            std::optional<std::uint64_t> seed,
                                            std::function<void()> check_interrupt);
  ~LiveSolver();

  // Takes part in the other ranks' last snapshots.
  static void end_script();

  // The training net, and then the test nets.
  const std::vector<std::shared_ptr<LiveNet>>& nets() const { return nets_; }
  train::Solver& solver() const { return training_->solver; }

  void add_callback(Callback callback) { callbacks_.push_back(std::move(callback)); }

  void step(int count);
  void solve();
  // Updates the parameters from their gradients in the net, which become the mean over the ranks.
  void apply_update();
  void snapshot();
  void restore(const Path& file);
  // Restores the newest whole snapshot of its prefix, if there is one.
  bool resume();
  // Finishes the run's files. Another step would begin a new run.
  void close();

 private:
  class Observer;
  struct Prefix;
  struct Interrupts;

  LiveSolver(const std::shared_ptr<Context::Implementation>& context, const Path& prototxt,
             const std::string& overrides, std::optional<std::uint64_t> seed,
             std::function<void()> check_interrupt);

  static void meet_ranks(Context::Implementation& context, Call call, int number);
  static std::shared_ptr<Prefix> prefix_named(const std::string& name);
  // Without a call, the ranks have already met.
  void run(std::optional<Call> call, const std::function<void()>& action);
  void take_snapshot();
  void restore_from(const Path& file);
  void open();
  void hand_over_edits();
  void take_roots_parameters();

  std::shared_ptr<Interrupts> interrupts_;
  std::shared_ptr<Prefix> prefix_;
  std::shared_ptr<Training> training_;
  std::vector<std::shared_ptr<LiveNet>> nets_;
  std::vector<Callback> callbacks_;
  int number_ = 0;          // Among the solvers that all ranks have made.
  int last_iteration_ = 0;  // The one at which the present call ends.
  std::optional<LiveNet::Busy> busy_;
  bool is_running_ = false, has_warned_ = false;
};

}  // namespace learner::api
