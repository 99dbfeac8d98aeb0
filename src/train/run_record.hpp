#pragma once

#include "format/solver_spec.hpp"
#include "report/seats.hpp"
#include "runs/run_folder.hpp"
#include "train/session.hpp"

namespace learner {

// What only the program that starts a solver knows.
struct JobFacts {
  std::optional<Path> run_dir = {};  // Without one, it is beside the snapshots.
  std::vector<std::string> command = {};
  std::vector<Path> weights = {};  // Given in place of the solver's.
  std::map<std::string, std::string> versions = {};
  std::vector<Seat> seats = {};
};

// A trial leaves the prefix's snapshots to another run, and so that run's records too.
Path run_folder_of(const SolverSpec& solver, const JobFacts& job, bool is_trial);

// Of a run that starts at `step`, with no folder yet. `nets` are the training net and the test
// nets.
runs::Opening describe_run(const Session& session, const SolverSpec& solver,
                           const std::vector<NetSpec>& nets, const JobFacts& job, int step);

}  // namespace learner
