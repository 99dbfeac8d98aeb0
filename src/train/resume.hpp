#pragma once

#include <memory>

#include "caffe/format/solver_spec.hpp"
#include "engine/net.hpp"
#include "train/snapshot.hpp"
#include "train/snapshot_folder.hpp"

namespace learner::train {

// Which snapshot a run resumes from.
struct Resume {
  enum class From { nothing, file, newest_if_any, newest };

  From from = From::nothing;
  Path file = {};
};

struct Start {
  // How the data of `net` is to be numbered, for its weights to keep their meaning.
  data::StoredNames names_for(const caffe::NetSpec& net) const;

  // Empty without a snapshot, and for one of Caffe's.
  const wire::RunPosition& position() const;

  std::shared_ptr<SnapshotFolder> folder;  // On rank 0.
  std::optional<Snapshot> snapshot;
  std::vector<caffe::Weights> weights = {};  // Used when there is no snapshot.
  std::vector<Path> inputs = {};             // The files of those weights, once they are loaded.
};

// Reads the snapshot, or else the `weights`, or else the solver's. It locks the solver's prefix if
// the run will use it, unless the caller has a `folder` for that.
Start find_start(distributed::World& world, const caffe::SolverSpec& solver, const Resume& resume,
                 const std::vector<Path>& weights, std::shared_ptr<SnapshotFolder> folder = {});

// The solver's seed, or else the snapshot's, or else a new one.
std::uint64_t choose_seed(const caffe::SolverParameter& param,
                          const std::optional<Snapshot>& snapshot, distributed::World& world);

// The micro-batch count of the snapshot's run, if that run had the same ranks and samples per step.
std::optional<int> earlier_micro_batches(const std::optional<Snapshot>& snapshot, int ranks,
                                         Index step_samples);

wire::RunPosition::Conditions conditions_of(const engine::Replica& replica);

// For net `index` of the model. It warns if the streams have changed.
void restore_recurrent_state(engine::Net& net, const wire::RunPosition& position, int index);

// Restores the replica, and logs anything that keeps the run from continuing bit for bit.
void resume_from(const Snapshot& snapshot, engine::Replica& replica,
                 const caffe::SolverSpec& solver);

// For a run in fp16. It starts with the snapshot's loss scale, or else the net's global_grad_scale.
void start_loss_scale(engine::Replica& replica, const wire::RunPosition& position);
void save_loss_scale(const engine::Replica& replica, wire::RunPosition& position);

}  // namespace learner::train
