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
  std::vector<Path> weights = {};  // They override the solver's weights.

  std::vector<distributed::RankPlacement> placements = {};
  int timing_interval = 0;     // The exchange is timed in each step that is a multiple of this.
  bool owns_terminal = false;  // Whether it may show a progress line on the terminal.
};

// The versions of learner and of each library, by name.
std::map<std::string, std::string> versions();

// A trial run leaves the snapshots under the prefix to another run, so it leaves that run's records
// alone too.
Path run_folder_of(const caffe::SolverSpec& solver, const JobInfo& job, bool is_trial);

// Describes a run that starts at `step` and has no folder yet.
Opening describe_run(const engine::Replica& replica, const caffe::SolverSpec& solver,
                     const JobInfo& job, int step);

}  // namespace learner::monitor
