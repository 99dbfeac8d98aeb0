#pragma once

#include <bitset>
#include <filesystem>
#include <string>
#include <vector>

namespace learner {

// Physical cores, each named by its first hardware thread.
using CoreSet = std::bitset<1024>;

// Hardware threads.
using ProcessorSet = std::bitset<1024>;

// Those that the process was started on, and those that its launcher may use.
ProcessorSet own_processors();
ProcessorSet parents_processors();

// For how long the calling thread has been ready to run without a processor. 0 if Linux keeps no
// such count.
double seconds_queued_for_processor();

// The cores that this process was started on. It frees the calling thread to run on all of them
// again: under OMP_PROC_BIND, OpenMP pins it before `main`, and every new thread would inherit
// that.
CoreSet reclaim_cores();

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

}  // namespace learner
