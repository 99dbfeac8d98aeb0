#pragma once

#include "caffe/format/solver_spec.hpp"
#include "distributed/comm/placement.hpp"
#include "engine/replica.hpp"
#include "monitor/run_folder.hpp"

namespace learner::monitor {

// What only the program that starts a solver knows.
struct JobInfo {
  std::optional<Path> run_dir = {};  // Without one, it is beside the snapshots.
  std::vector<std::string> command = {};
  std::vector<Path> weights = {};  // Given in place of the solver's.

  std::vector<distributed::RankPlacement> placements = {};
  int timing_interval = 0;     // The exchange is timed in each step that is a multiple.
  bool owns_terminal = false;  // It may keep a progress line there.
};

// Of learner and of each library, by name.
std::map<std::string, std::string> versions();

// A trial leaves the prefix's snapshots to another run, and so that run's records too.
Path run_folder_of(const caffe::SolverSpec& solver, const JobInfo& job, bool is_trial);

// Of a run that starts at `step`, with no folder yet.
Opening describe_run(const engine::Replica& replica, const caffe::SolverSpec& solver,
                     const JobInfo& job, int step);

}  // namespace learner::monitor
