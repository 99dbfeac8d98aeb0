#pragma once

#include <optional>

#include "train/snapshot_writer.hpp"
#include "train/solver.hpp"

namespace learner::train {

// The test output that snapshot_best names, in the first test net that has it.
struct BestOutput {
  std::size_t test_net;
  std::size_t output;
  bool is_higher_better;
};

// Takes the snapshots that the solver's file and signals ask for, and keeps the best weights.
class Snapshots : public SolverObserver {
 public:
  Snapshots(Solver& solver, const SolverOptions& options);

  // Takes a snapshot of the current iteration, unless it has one. Rank 0 writes it in the
  // background.
  void take();
  // Waits until the newest snapshot is on the disk, and throws if it cannot be written.
  void wait();
  // After a change between two steps, `take` writes that iteration again. All ranks call it.
  void note_changed_parameters();

  const std::optional<BestOutput>& best_output() const { return best_output_; }
  // The fingerprint of the data that the best output is computed from.
  std::uint64_t tested_fingerprint();

  void open() override;
  void enqueuing(NextStep& step) override;
  void step_ended(const EndedStep& step) override;
  void after_step() override;
  void before_tests() override;
  void test_ended(std::size_t net, const engine::Scores& scores) override;
  void test_failed() override;
  void steps_ended() override;
  void last_loss(std::optional<double> loss, std::optional<double> shown) override;
  void conclude() override;
  void abort() override;

  // On rank 0 after the run: the best weights if they are kept, or else the last ones, if any.
  struct Result {
    std::string weights;
    std::optional<wire::Score> score = {};
  };
  std::optional<Result> result() const;

 private:
  Solver& solver_;
  const caffe::SolverParameter& param_ = solver_.param();
  const std::optional<BestOutput> best_output_;
  const SnapshotOptions options_;
  SnapshotFolder::Takeover takeover_;
  std::optional<std::uint64_t> tested_fingerprint_;
  std::optional<SnapshotWriter> writer_;  // On rank 0.
  std::optional<int> last_iteration_;
  bool is_requested_ = false;
};

// Whether a run deletes an earlier run's files. Under `auto` it does not, because files that it
// could not resume from may be all that is left of that run.
inline bool deletes_earlier_run(const SolverOptions& options) {
  return options.overwrites && options.resume.from == Resume::From::nothing;
}

}  // namespace learner::train
