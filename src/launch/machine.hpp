#pragma once

#include <string>
#include <vector>

namespace learner::launch {

// Physical cores, numbered through the whole machine as a rank file numbers them.
struct CoreRange {
  int first, count;

  bool operator==(const CoreRange&) const = default;
};

struct Machine {
  CoreRange all_cores() const;

  std::vector<int> sockets;     // The cores of each.
  std::vector<CoreRange> gpus;  // The cores nearest to each.
};

// "2 sockets, 16 cores, 4 GPUs".
std::string to_string(const Machine& machine);

// As hwloc sees it. `gpu_addresses` are those of CUDA's GPUs on the PCI bus, in its order. If hwloc
// is told to describe another machine (HWLOC_XMLFILE), that one's GPUs count, in the order of its
// bus.
Machine this_machine(const std::vector<std::string>& gpu_addresses);

// How a rank file names those cores.
std::string slot_of(const Machine& machine, CoreRange cores);

// A rank file's slot for each of `ranks` ranks. Rank i is put near GPU `gpus[i]`, or anywhere if
// the list is shorter. Ranks that want the same cores get equal parts, or share them if they are
// too few.
std::vector<std::string> slots_for(const Machine& machine, int ranks, const std::vector<int>& gpus);

}  // namespace learner::launch
