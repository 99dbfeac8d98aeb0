#pragma once

#include "caffe/format/solver_spec.hpp"
#include "distributed/comm/placement.hpp"
#include "engine/replica.hpp"
#include "monitor/run_folder.hpp"

namespace learner {

// What only the program that starts a solver knows.
struct JobInfo {
  std::optional<Path> run_dir = {};  // Without one, it is beside the snapshots.
  std::vector<std::string> command = {};
  std::vector<Path> weights = {};  // Given in place of the solver's.
  std::map<std::string, std::string> versions = {};
  std::vector<RankPlacement> placements = {};
};

// A trial leaves the prefix's snapshots to another run, and so that run's records too.
Path run_folder_of(const SolverSpec& solver, const JobInfo& job, bool is_trial);

// Of a run that starts at `step`, with no folder yet. `nets` are the training net and the test
// nets.
runs::Opening describe_run(const Replica& replica, const SolverSpec& solver,
                           const std::vector<NetSpec>& nets, const JobInfo& job, int step);

}  // namespace learner
