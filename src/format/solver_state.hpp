#pragma once

#include "base/error.hpp"
#include "format/weights_file.hpp"

namespace learner {

// For a file that is sound, but from a later release.
class NewerFormatError : public Error {
 public:
  using Error::Error;
};

// A .solverstate, or a .solverstate.h5.
struct StoredState {
  int iteration = 0;
  int rate_step = 0;
  std::string model = {};
  std::vector<Blob> history = {};
  std::optional<wire::RunPosition> position = {};  // Caffe's have none.
};

// Throws if it is damaged, as far as its checksums and counts show.
StoredState parse_solver_state(const std::string& bytes, const Path& file);

// Adds the position's version, and the checksums of itself and of `state`.
std::string solver_state_bytes(const caffe::SolverState& state, wire::RunPosition position,
                               SnapshotFormat format);

}  // namespace learner
