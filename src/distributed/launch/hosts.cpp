#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>
#include <map>
#include <numeric>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "compiler/graph/topology.hpp"
#include "distributed/comm/world.hpp"
#include "distributed/launch/layout.hpp"
#include "distributed/launch/mpirun.hpp"

namespace learner::distributed::launch {

using compiler::Grid;

namespace {

constexpr std::size_t kMaxListBytes = std::size_t{16} << 20;

int slot_count(std::string_view text) {
  const Index count = parse_integer(text).value_or(0);
  if (count < 1 || count > Grid::kMostRanks) {
    fail("\"{}\" is not a number of slots from 1 to {}", text, Grid::kMostRanks);
  }
  return static_cast<int>(count);
}

Host parse_host(std::string_view text) {
  const std::size_t colon = text.find(':');
  Host host{std::string(text.substr(0, colon))};
  check_host_name(host.name);
  if (colon != std::string::npos) host.slots = slot_count(text.substr(colon + 1));
  return host;
}

constexpr double kSecondsForNames = 30;

Index count_in(const char* variable) {
  const char* value = std::getenv(variable);
  return parse_integer(value == nullptr ? "" : value).value_or(0);
}

}  // namespace

std::vector<Host> merge_repeats(const std::vector<Host>& listed) {
  if (listed.size() > Grid::kMostRanks) fail("it has more than {} hosts", Grid::kMostRanks);
  std::map<std::string, std::size_t> places;
  std::vector<Host> hosts;
  for (const Host& host : listed) {
    const auto [entry, is_new] = places.try_emplace(host.name, hosts.size());
    if (is_new) {
      hosts.push_back(host);
    } else {
      std::optional<int>& slots = hosts[entry->second].slots;
      slots = std::min(slots.value_or(1) + host.slots.value_or(1), Grid::kMostRanks);
    }
  }
  // A scheduler's list has a line for each slot, also where a host has only one.
  for (Host& host : hosts) {
    if (hosts.size() < listed.size()) host.slots = host.slots.value_or(1);
  }
  if (hosts.empty()) fail("it names no host");
  return hosts;
}

void check_host_name(const std::string& name) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._-@+").find(c) != std::string::npos;
  };
  if (name.empty() || name.starts_with('-') || !std::ranges::all_of(name, is_plain)) {
    fail("\"{}\" is not a host name", name);
  }
}

bool is_this_host(const Host& host) {
  std::array<char, 256> own{};
  gethostname(own.data(), own.size() - 1);
  return host.name == "localhost" || host.name == own.data();
}

std::vector<Host> parse_hosts(const std::string& list) {
  try {
    std::vector<Host> hosts;
    for (const std::string& entry : split(list, ',')) hosts.push_back(parse_host(trim(entry)));
    return merge_repeats(hosts);
  } catch (const Error& error) {
    fail<UsageError>("the list of hosts \"{}\": {}", list, error.what());
  }
}

void read_lines(const Path& file, const ReadLine& read) {
  std::istringstream text(read_lenient_text(file, kMaxListBytes));
  int number = 0;
  for (std::string line; std::getline(text, line);) {
    std::string spaced;
    for (const char c : line.substr(0, line.find('#'))) {
      spaced += c == '=' ? " = " : std::string(1, c);
    }
    std::istringstream stream(spaced);
    const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
    const std::string where = fmt::format("{}:{}", file.string(), ++number);
    if (!words.empty()) with_context(where, [&] { read(words, where); });
  }
}

std::vector<Host> read_hostfile(const Path& file) {
  std::vector<Host> hosts;
  read_lines(file, [&](const std::vector<std::string>& words, const std::string& where) {
    Host& host = hosts.emplace_back(parse_host(words[0]));
    host.where = where;
    for (std::size_t i = 1; i < words.size(); i += 3) {
      const std::string key = to_lower(words[i]);
      const bool is_most = key == "max_slots" || key == "max-slots";
      if (i + 2 >= words.size() || words[i + 1] != "=" || (key != "slots" && !is_most)) {
        fail("unexpected \"{}\"; each line must be a host name, optionally followed by slots=N",
             words[i]);
      }
      const int count = slot_count(words[i + 2]);
      if (!is_most || !host.slots) host.slots = count;
    }
  });
  return with_context(file.string(), [&] { return merge_repeats(hosts); });
}

std::vector<int> deal_ranks(int ranks, const std::vector<int>& limits) {
  if (const Index room = std::accumulate(limits.begin(), limits.end(), Index{0}); ranks > room) {
    fail("{} ranks were requested, but the hosts have slots or GPUs for only {}", ranks, room);
  }
  std::vector<int> counts(limits.size());
  for (std::size_t host = 0; ranks > 0; host = (host + 1) % limits.size()) {
    if (counts[host] == limits[host]) continue;
    ++counts[host];
    --ranks;
  }
  return counts;
}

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
  // Among the tasks of `srun --pty`, only one has the terminal.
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

}  // namespace learner::distributed::launch
