#pragma once

#include "api/live_net.hpp"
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

  // `seed` is for a solver without a random_seed. `check_interrupt` is called in each step; what it
  // throws stops the steps on all ranks, and is then thrown again.
  LiveSolver(const std::shared_ptr<Context::Implementation>& context, const Path& prototxt,
             const std::string& overrides, std::optional<std::uint64_t> seed,
             std::function<void()> check_interrupt);
  ~LiveSolver();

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
  // Finishes the run's files. Another step would begin a new run.
  void close();

 private:
  class Observer;
  struct Prefix;
  struct Interrupts;

  static std::shared_ptr<Prefix> prefix_named(const std::string& name);
  void run(const std::function<void()>& action);
  void open();
  void hand_over_edits();
  void take_roots_parameters();
  void show_gradients();
  void take_edited_gradients();
  void show_updates(const std::shared_ptr<const backend::State::HeldWeights>& before);
  void forget_updates();

  std::shared_ptr<Interrupts> interrupts_;
  std::shared_ptr<Prefix> prefix_;
  std::shared_ptr<Training> training_;
  std::vector<std::shared_ptr<LiveNet>> nets_;
  std::vector<Callback> callbacks_;
  int last_iteration_ = 0;  // The one at which the present call ends.
  std::optional<LiveNet::Busy> busy_;
  bool is_running_ = false, has_warned_ = false;
};

}  // namespace learner::api
