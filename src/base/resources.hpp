#pragma once

#include <bitset>
#include <filesystem>
#include <string>
#include <vector>

#include "base/shape.hpp"

namespace learner {
inline namespace base {

struct ControlGroup {
  std::filesystem::path folder;
  int version;
};

// This process's control group for a controller such as "cpu", and all its ancestors. Any of them
// may set the limit, as a Slurm job's group does. `root` is where /proc and /sys are.
std::vector<ControlGroup> control_groups(const std::string& controller,
                                         const std::filesystem::path& root);

// A set of physical cores, each identified by its first hardware thread.
using CoreSet = std::bitset<1024>;

// A set of hardware threads.
using ProcessorSet = std::bitset<1024>;

// The processors that the process could use at the first call. Our programs call it when they
// start.
ProcessorSet own_processors();
// The processors that the parent process may use.
ProcessorSet parents_processors();

// For how long the calling thread has been ready to run without a processor. 0 if Linux keeps no
// such count.
double seconds_queued_for_processor();

// The cores of own_processors().
CoreSet own_cores();

// Lets the calling thread run on all of own_processors() again. Under OMP_PROC_BIND, OpenMP pins it
// before `main`, and every new thread would inherit that.
void unpin_thread();

// The numbers of the hardware threads that the process was started on, as in "0-3,8-11".
std::string allowed_processors();

// The CPU quota of the process's control groups, in cores, or infinity. `root` is where /proc and
// /sys are.
double core_quota(const std::filesystem::path& root = "/");

// The number of hardware threads that a program may keep busy when it runs alone.
int usable_threads();

// How many threads a rank should run: its cores, each divided among the ranks that may use it,
// within its part of the quota, and at least one. `on_host` includes the rank's own set.
int core_share(const CoreSet& own, const std::vector<CoreSet>& on_host, double quota);

// The memory that this host's processes can still get without swapping, within the limits of this
// process's control groups. Cached files count as free. `root` is where /proc and /sys are.
Index free_host_bytes(const std::filesystem::path& root = "/");

}  // namespace base
}  // namespace learner
