#pragma once

#include "launch/hosts.hpp"
#include "launch/machine.hpp"

namespace learner::launch {

// One line of an Open MPI rank file.
struct Placement {
  std::string host;
  // "0:0-3" is socket 0's first four cores, "0-3" the machine's, and "S0" all of socket 0.
  std::string slot;
  std::string where = {};  // "4x1x1.rf:3", if it was read from a file.
};

// By rank.
using RankFile = std::vector<Placement>;

// Each host has a rank for each of its slots. They are dealt to the hosts in turn, as IBM's are.
RankFile place_ranks(const std::vector<Host>& hosts,
                     const std::vector<std::vector<std::string>>& slots);

// An error names the line. Slots come in a spelling that every Open MPI reads as it was meant.
RankFile read_rank_file(const Path& file);
std::string to_text(const RankFile& ranks);

// In the order of their first ranks, and with a slot for each rank.
std::vector<Host> hosts_of(const RankFile& ranks);

// The slot as every Open MPI reads it rightly on that machine. Throws, naming the line, if it has a
// socket or a core that the machine lacks.
std::string slot_on(const Placement& placement, const Machine& machine);

}  // namespace learner::launch
