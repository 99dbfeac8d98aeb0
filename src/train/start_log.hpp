#pragma once

#include "format/solver_spec.hpp"
#include "train/session.hpp"

namespace learner {

// What it did, if anything.
void log_memory_pass(const Session& session);
void warn_of_missed_share(const Model& model);

// What a training run is about to do. `samples` is how many it will have read when it ends.
void log_start(const Session& session, const SolverSpec& solver, double samples);

}  // namespace learner
