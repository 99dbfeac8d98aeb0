#pragma once

#include <optional>
#include <string>
#include <vector>

#include "caffe/format/snapshot_files.hpp"
#include "engine/replica.hpp"

namespace learner::train {

// Whether the solver takes snapshots that no signal asked for.
bool plans_snapshots(const caffe::SolverParameter& param);

// A .solverstate and its weights.
struct Snapshot {
  Path file;
  caffe::StoredState state;
  caffe::Weights weights;
};

// Throws if either file is damaged, or if they do not belong together.
Snapshot read_snapshot(const Path& file, const JobFiles& files);

// Restores the replica's weights and optimizer state. They are matched to layers by name.
void restore(engine::Replica& replica, const Snapshot& snapshot);

// How far a run has got.
struct Progress {
  int iteration = 0;
  int rate_step = 0;
  wire::RunPosition position = {};
};

// What a run's snapshots have in common.
struct SnapshotOptions {
  bool is_hdf5() const { return format == caffe::SolverParameter::HDF5; }
  // `kind` is "caffemodel" or "solverstate".
  std::string name(int iteration, const char* kind) const;

  std::string prefix;
  caffe::SnapshotFormat format;
  bool has_diffs;
  wire::WeightsFile notes;  // The metadata that is stored with the weights.
};

// Throws if the format cannot hold the model's snapshots.
void check_weights_fit_format(const engine::Model& model, const SnapshotOptions& options);

// Both files are fully written before either is renamed to its final name, and the .solverstate is
// renamed last.
void write_snapshot(const engine::Model& model, const backend::StateCopy& copy,
                    const SnapshotOptions& options, Progress progress);

}  // namespace learner::train
