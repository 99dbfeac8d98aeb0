#pragma once

#include <deque>
#include <memory>
#include <set>

#include "base/process.hpp"
#include "caffe/format/solver_spec.hpp"
#include "train/observer.hpp"
#include "train/resume.hpp"
#include "train/schedules.hpp"

namespace learner::train {

struct SolverOptions {
  std::vector<Path> weights = {};  // They override the solver's weights.
  Resume resume = {};
  bool overwrites = false;             // A fresh run deletes an earlier one's snapshots.
  std::optional<int> batch_size = {};  // Of the training net.
  std::optional<double> epochs = {};   // Overrides the solver's length.
  std::optional<compiler::DataParallelConfig> parallel =
      {};  // By default the world's hosts, with the usual exchange.
  std::set<compiler::Fusion> left_out = {};
  engine::MemoryOptions memory = {};
  bool takes_gradients = false;  // The caller may give those of the net's outputs.
  std::function<SignalRequests()> take_requests = [] { return SignalRequests{}; };
  // That of the solver's prefix, if the caller shares it among runs. It is then locked by `open`.
  std::shared_ptr<SnapshotFolder> folder = {};
};

// Gives the training net one rank's batch, and applies the solver's settings for several ranks.
// `batch` overrides the net's own.
void divide_among_ranks(const caffe::SolverParameter& param, std::optional<int> batch,
                        caffe::NetSpec& net, compiler::DataParallelConfig& parallel);

// The training net and then the test nets, fitted into the memory. All ranks construct it. It
// throws if the training net cannot be trained on these ranks, or cannot be saved.
struct TrainingModel : engine::Model {
  TrainingModel(distributed::World& world, backend::Device& device, const caffe::SolverSpec& spec,
                const SolverOptions& options, const Start& start);
};

// Takes the steps of one rank's part of a training run. Its observers do everything else. All ranks
// make the same calls.
class Solver : Immovable {
 public:
  // Compiles the nets, and loads the snapshot or the first weights.
  Solver(distributed::World& world, backend::Device& device, caffe::SolverSpec spec,
         const SolverOptions& options);
  ~Solver();

  // Adds an observer, which is constructed from this solver and the arguments.
  template <class Observer, class... Arguments>
  Observer& add(Arguments&&... arguments) {
    auto observer = std::make_unique<Observer>(*this, std::forward<Arguments>(arguments)...);
    return static_cast<Observer&>(*observers_.emplace_back(std::move(observer)));
  }

  // Null if there is none.
  template <class Observer>
  Observer* find() const {
    for (const std::unique_ptr<SolverObserver>& observer : observers_) {
      if (auto* found = dynamic_cast<Observer*>(observer.get())) return found;
    }
    return nullptr;
  }

  // Call once, after the last observer is added.
  void open();
  // Removes the observers.
  void close();
  // Closes the run, and begins the one of that snapshot. All ranks call it.
  void restore(const Path& file);
  // Lets a run go on that was stopped, or whose last call has thrown.
  void carry_on();

  // Queues one step.
  void step();
  // A step without passes. `write_gradients` sets those of the net, the same on all ranks.
  void apply_update(const std::function<void()>& write_gradients);
  // Counts the batches that callers have read through the net. All ranks call it.
  void count_borrowed_batches();
  // Trains until max_iter or a request to stop.
  void solve();
  // Waits for the steps that are queued, and tells the observers of the pause.
  void pause();

  template <class... Parameters, class... Arguments>
  void notify(void (SolverObserver::*event)(Parameters...), Arguments&&... arguments) {
    for (const std::unique_ptr<SolverObserver>& observer : observers_)
      ((*observer).*event)(arguments...);
  }

  // This rank's requests that have not yet been sent with a step, including those from new signals.
  compiler::Requests& own_requests();
  // All ranks call it at the same point.
  void stop() { is_stopped_ = true; }
  // The same, for a run that has nothing more to gain.
  void finish_early() { is_stopped_ = has_finished_early_ = true; }
  bool is_stopped() const { return is_stopped_; }
  bool was_interrupted() const { return is_stopped_ && !has_finished_early_; }

  // How far the run has got, including what the observers add.
  Progress progress();

  const caffe::SolverSpec& spec() const { return spec_; }
  const caffe::SolverParameter& param() const { return spec_.param; }
  // What the run began from. Only its folder stays after `open`.
  const Start& start() const { return start_; }
  // A run that takes over its prefix leaves this file there.
  void add_input(const Path& file) { start_.inputs.push_back(file); }
  void set_base_rate(float rate) { spec_.param.set_base_lr(rate); }
  engine::Replica& replica() { return replica_; }
  distributed::World& world() const { return replica_.world; }
  engine::Net& net() { return net_; }
  int iteration() const { return iteration_; }
  Index samples() const { return samples_; }
  Index samples_per_step() const {
    return net_.plan().batch() * param().iter_size() * world().size();
  }
  RateSchedule& schedule() { return schedule_; }
  // For an interval in steps, or else in epochs. 0 means never.
  bool is_due(int steps, double epochs = 0) const;

 private:
  void take_position();
  void read_from_position();
  compiler::StepSize next_size() const;
  Index samples_in(double epochs, const std::string& setting) const;
  // The first iteration by which the run has trained for that long.
  int iteration_after(double epochs, const std::string& setting) const;
  void list_steps(double epochs);
  // Sets the fields that count steps from those that count epochs.
  void resolve_epochs(std::optional<double> given);
  // Reads the results of all queued steps except the last `unread`.
  void read_results(std::size_t unread);
  [[noreturn]] void diverge(const EndedStep& step);
  double smoothed_loss(double loss);

  caffe::SolverSpec spec_;
  RateSchedule schedule_{spec_};
  const std::function<SignalRequests()> take_requests_;
  Start start_;
  const TrainingModel model_;
  engine::Replica replica_;
  int iteration_;
  Index samples_;
  engine::Net net_;
  std::deque<EndedStep> enqueued_;
  std::deque<double> recent_losses_;
  compiler::Requests own_requests_;
  bool is_stopped_ = false, has_finished_early_ = false;
  std::vector<std::unique_ptr<SolverObserver>> observers_;
};

}  // namespace learner::train
