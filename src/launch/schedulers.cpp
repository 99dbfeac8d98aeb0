#include "launch/schedulers.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"
#include "comm/world.hpp"
#include "launch/process.hpp"

namespace learner::launch {
namespace {

constexpr double kSecondsForNames = 30;

Index count_in(const char* variable) {
  const char* value = std::getenv(variable);
  return parse_integer(value == nullptr ? "" : value).value_or(0);
}

}  // namespace

std::vector<Host> slurm_hosts() {
  if (count_in("SLURM_JOB_NUM_NODES") < 2) return {};
  Captured names = run_captured({"scontrol", "show", "hostnames"}, kSecondsForNames);
  if (!names.has_succeeded) {
    fail("scontrol cannot list this Slurm job's nodes, so name them with -H: {}",
         trim(names.output));
  }
  std::ranges::replace(names.output, '\n', ',');
  return parse_hosts(names.output);
}

void check_is_only_task() {
  // The one rank of an mpirun inherits the variables of whatever started that.
  if (count_in("OMPI_COMM_WORLD_SIZE") == 1) return;
  // Of the tasks of `srun --pty`, only one has the terminal.
  if (count_in("SLURM_PTY_PORT") > 0) return;
  if (const Index tasks = count_in("SLURM_STEP_NUM_TASKS"); tasks > 1) {
    fail(
        "srun started {} tasks, and each would run a job of its own. For one job, start a task for "
        "each GPU with `srun --mpi=pmix learner ...`; for separate jobs, unset "
        "SLURM_STEP_NUM_TASKS",
        tasks);
  }
  for (const char* variable : {"PMI_SIZE", "MV2_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"}) {
    if (count_in(variable) < 2) continue;
    fail(
        "{} says that a launcher started {} processes, but they cannot find each other, and each "
        "would run a job of its own. That launcher belongs to another MPI, such as MPICH or Intel "
        "MPI; use the mpirun of {}, or `learner launch`. For separate jobs, unset {}",
        variable, count_in(variable), World::library_version(), variable);
  }
}

}  // namespace learner::launch
