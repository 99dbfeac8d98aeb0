#pragma once

#include <optional>
#include <string>
#include <vector>

#include "format/weights_file.hpp"
#include "train/session.hpp"

namespace learner {

// Where a run stands.
struct Progress {
  int iteration = 0;
  int rate_step = 0;
  std::optional<std::uint64_t> seed = {};  // Caffe's snapshots have neither this
  std::optional<Index> samples = {};       // nor a position in the data.
  std::vector<Index> test_samples = {};
  std::string solver_type = {};  // Empty if it is not known.
};

// A .solverstate.
struct Snapshot {
  Path file;
  Path weights;
  Progress progress;
  std::vector<Blob> history;
  std::vector<float> cosines = {};  // Those of larc_turbo, if the run had it.
};

Snapshot read_snapshot(const Path& file, const JobFiles& files);

// Sets the session's weights and history.
void restore(Session& session, const Snapshot& snapshot);

// What a run's snapshots have in common.
struct SnapshotForm {
  std::string prefix;
  SnapshotFormat format;
  bool has_diffs;
  std::optional<wire::Preprocessing> preprocessing;
};

// Writes PREFIX_iter_N.caffemodel and then .solverstate. Each file is whole or absent.
void write_snapshot(const Model& model, const StateCopy& state, const SnapshotForm& form,
                    const Progress& progress);

}  // namespace learner
