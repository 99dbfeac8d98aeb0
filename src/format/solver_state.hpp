#pragma once

#include "format/weights_file.hpp"

namespace learner {

// Of a .solverstate, or a .solverstate.h5.
caffe::SolverState parse_solver_state(const std::string& bytes, const Path& file);
std::string solver_state_bytes(const caffe::SolverState& state, SnapshotFormat format);

}  // namespace learner
