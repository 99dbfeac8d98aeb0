#pragma once

#include <functional>
#include <future>

#include "base/concurrency.hpp"
#include "caffe/format/solver_spec.hpp"
#include "train/snapshot.hpp"
#include "train/snapshot_folder.hpp"

namespace learner::train {

// Throws if the solver plans snapshots that their format cannot hold. All ranks call it.
SnapshotOptions snapshot_options(const caffe::SolverSpec& solver, const engine::Model& model);

// Rank 0's writer of snapshots. Training pauses for one copy of the State, and a thread does the
// rest. A file that cannot be written is reported, but does not stop the training.
class SnapshotWriter : Immovable {
 public:
  // Used to decide whether PREFIX_best.caffemodel belongs to the run that is being resumed.
  struct EarlierBest {
    // A score over other samples cannot be compared.
    Index test_samples;
    std::uint64_t data_fingerprint;
    std::optional<std::uint64_t> inherited;
  };

  // If no snapshots are planned, the folder is left alone until one is asked for.
  SnapshotWriter(const engine::Replica& replica, const caffe::SolverSpec& solver,
                 SnapshotOptions options, SnapshotFolder& folder, SnapshotFolder::Takeover takeover,
                 const EarlierBest& earlier);
  ~SnapshotWriter();

  // True once, when snapshot_minutes have passed, or a minute since a snapshot failed.
  bool is_due();
  // Waits for earlier writes, and copies the State unless it already has a copy for that iteration.
  const backend::StateCopy& copy_state(int iteration);
  void forget_copy() { copied_iteration_.reset(); }
  // The writing thread calls `first` before it writes.
  void begin(
      Progress progress, std::function<void()> first = [] {});
  // A pass from the newest snapshot's weights was finite, so older snapshots may be deleted.
  void trust_newest();

  // Keeps the weights in PREFIX_best.caffemodel, unless that holds a score that is as good.
  // Returns whether it keeps them.
  bool offer_best(const wire::Score& score, bool is_higher_better);
  // The score of that file. It may be read only after `wait`.
  const std::optional<wire::Score>& best() const { return best_; }

  // Waits until all writes have finished, however slow the disk is.
  void wait();
  // Like `wait`, but retries the newest snapshot if it failed, and throws if it is still not on the
  // disk.
  void finish();
  // Like `finish`, for the best weights.
  void finish_best();

 private:
  void run_in_background(std::function<void()> task);
  void claim_folder();
  // These three run in the background.
  void write(Progress progress);
  void write_best();
  void remove_old();

  const engine::Model& model_;
  const caffe::SolverParameter& param_;
  const SnapshotOptions options_;
  const double stall_timeout_;
  SnapshotFolder& folder_;
  backend::StateCopy copy_;
  std::optional<int> copied_iteration_;
  std::optional<Progress> untrusted_;
  Stopwatch since_snapshot_;

  // Tasks run one after another. The main thread touches these only while no task is running.
  std::optional<SnapshotFolder::Takeover> takeover_;
  std::optional<wire::Score> best_;
  std::string unwritten_best_;  // The file's bytes.
  std::optional<std::uint64_t> inherited_best_;
  std::string failure_, best_failure_;
  std::atomic<bool> has_failed_ = false;
  std::future<void> tasks_;
};

}  // namespace learner::train
