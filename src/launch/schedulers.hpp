#pragma once

#include "launch/hosts.hpp"

namespace learner::launch {

// The nodes of the Slurm job that this process is in, if it has several.
std::vector<Host> slurm_hosts();

// For a process that is about to run a job of its own. Throws if srun or the launcher of another
// MPI has started others beside it, because all of them would train alone and write the same
// snapshots.
void check_is_only_task();

}  // namespace learner::launch
