#pragma once

#include <bitset>
#include <filesystem>
#include <string>
#include <vector>

#include "base/shape.hpp"

namespace learner::inline base {

struct ControlGroup {
  std::filesystem::path folder;
  int version;
};

// This process's group for a controller such as "cpu", and all above it. Any of them may have the
// limit, as a Slurm job's does. `root` is where /proc and /sys are.
std::vector<ControlGroup> control_groups(const std::string& controller,
                                         const std::filesystem::path& root);

// Physical cores, each named by its first hardware thread.
using CoreSet = std::bitset<1024>;

// Hardware threads.
using ProcessorSet = std::bitset<1024>;

// Those that the process could use at the first call, which our programs make when they start.
ProcessorSet own_processors();
// Those that its launcher may use.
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

// The cores' worth of time that the process's control groups allow it, or infinity. `root` is where
// /proc and /sys are.
double core_quota(const std::filesystem::path& root = "/");

// The hardware threads that a program which runs alone may keep busy.
int usable_threads();

// How many threads a rank should run: its cores, each divided among the ranks that may use it,
// within its part of the quota, and at least one. `on_host` includes the rank's own set.
int core_share(const CoreSet& own, const std::vector<CoreSet>& on_host, double quota);

// What the processes of this host can still get without swapping, within the limits of this one's
// control groups. Cached files count as free. `root` is where /proc and /sys are.
Index free_host_bytes(const std::filesystem::path& root = "/");

}  // namespace learner::inline base
