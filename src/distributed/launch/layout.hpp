#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace learner::distributed::launch {

struct Host {
  std::string name;
  std::optional<int> slots = {};  // The most ranks that it may have.
  std::string where = {};         // "hosts.txt:3", if a file named it.
};

// Each host once, in the order of first mention, with the slots of all its mentions.
std::vector<Host> merge_repeats(const std::vector<Host>& listed);

// "a,b" or "a:4,b:4". In both forms, a host that is named several times has that many slots.
std::vector<Host> parse_hosts(const std::string& list);
// Lines of "NAME", "NAME:N" or "NAME slots=N".
std::vector<Host> read_hostfile(const Path& file);

// Throws for a name that ssh or mpirun could take for something else.
void check_host_name(const std::string& name);
bool is_this_host(const Host& host);

// Calls `read` with the words of each non-empty line and its position, such as "file:3", which also
// prefixes any error. `#` starts a comment, and `=` is a word of its own.
using ReadLine =
    std::function<void(const std::vector<std::string>& words, const std::string& where)>;
void read_lines(const Path& file, const ReadLine& read);

// Assigns `ranks` ranks to hosts in turn, each up to its limit, and returns each host's count.
// Throws if they do not fit.
std::vector<int> deal_ranks(int ranks, const std::vector<int>& limits);

// The nodes of the Slurm job that this process is in, if it has several.
std::vector<Host> slurm_hosts();

// For a process that is about to run a job of its own. Throws if srun or the launcher of another
// MPI has started others beside it, because all of them would train alone and write the same
// snapshots.
void check_is_only_task();

// Physical cores, numbered through the whole machine as a rank file numbers them.
struct CoreRange {
  int first, count;

  bool operator==(const CoreRange&) const = default;
};

struct Machine {
  CoreRange all_cores() const;

  std::vector<int> sockets;     // The number of cores of each socket.
  std::vector<CoreRange> gpus;  // The cores nearest to each GPU.
};

// "2 sockets, 16 cores, 4 GPUs".
std::string to_string(const Machine& machine);

// Describes this machine as hwloc sees it. `gpu_addresses` are those of CUDA's GPUs on the PCI bus,
// in its order. If hwloc is told to describe another machine (HWLOC_XMLFILE), that one's GPUs
// count, in the order of its bus.
Machine this_machine(const std::vector<std::string>& gpu_addresses);

// How a rank file names those cores.
std::string slot_of(const Machine& machine, CoreRange cores);

// A rank file's slot for each of `ranks` ranks. Rank i is put near GPU `gpus[i]`, or anywhere if
// the list is shorter. Ranks that want the same cores get equal parts, or share them if they are
// too few.
std::vector<std::string> slots_for(const Machine& machine, int ranks, const std::vector<int>& gpus);

// One line of an Open MPI rank file.
struct Placement {
  std::string host;
  // "0:0-3" is socket 0's first four cores, "0-3" the machine's, and "S0" all of socket 0.
  std::string slot;
  std::string where = {};  // "4x1x1.rf:3", if it was read from a file.
};

// By rank.
using RankFile = std::vector<Placement>;

// Each host has a rank for each of its slots. They are assigned to the hosts in turn, as in IBM's
// rank files.
RankFile place_ranks(const std::vector<Host>& hosts,
                     const std::vector<std::vector<std::string>>& slots);

// An error names the line. Slots are rewritten in a form that every Open MPI version reads
// correctly.
RankFile read_rank_file(const Path& file);
std::string to_text(const RankFile& ranks);

// In the order of their first ranks, and with a slot for each rank.
std::vector<Host> hosts_of(const RankFile& ranks);

// The slot in a form that every Open MPI version reads correctly on that machine. Throws, naming
// the line, if it has a socket or a core that the machine lacks.
std::string slot_on(const Placement& placement, const Machine& machine);

}  // namespace learner::distributed::launch
