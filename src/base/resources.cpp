#include "base/resources.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/text.hpp"

namespace learner {
inline namespace base {
namespace {

using Path = std::filesystem::path;

// The file names in each version of control groups.
struct GroupFiles {
  const char *limit, *usage, *prefix;
};
constexpr GroupFiles kVersion1{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
constexpr GroupFiles kVersion2{"memory.max", "memory.current", ""};

// The number after `key` at the start of a line; with no key, the first line's.
std::optional<Index> number_in(const Path& file, const std::string& key = "") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    Index number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number)
      return number;
  }
  return std::nullopt;
}

}  // namespace

std::vector<ControlGroup> control_groups(const std::string& controller,
                                         const std::filesystem::path& root) {
  std::vector<ControlGroup> groups;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    const int version = controllers.empty() ? 2 : 1;
    if (version == 1 && std::ranges::count(split(controllers, ','), controller) == 0) continue;
    const auto mount = root / "sys/fs/cgroup" / (version == 1 ? controller : "");
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      groups.push_back({mount / group, version});
      if (group.empty()) break;
    }
  }
  return groups;
}

namespace {

// The affinity at the time of the first call.
const cpu_set_t& first_affinity() {
  static const cpu_set_t allowed = [] {
    cpu_set_t set{};
    sched_getaffinity(0, sizeof(set), &set);
    return set;
  }();
  return allowed;
}

ProcessorSet to_bits(const cpu_set_t& set) {
  ProcessorSet bits;
  for (std::size_t cpu = 0; cpu < bits.size(); ++cpu) bits[cpu] = CPU_ISSET(cpu, &set);
  return bits;
}

}  // namespace

ProcessorSet own_processors() { return to_bits(first_affinity()); }

ProcessorSet parents_processors() {
  cpu_set_t set;
  return to_bits(sched_getaffinity(getppid(), sizeof(set), &set) == 0 ? set : first_affinity());
}

double seconds_queued_for_processor() {
  std::ifstream counts("/proc/thread-self/schedstat");
  std::uint64_t running = 0;
  std::uint64_t queued = 0;
  counts >> running >> queued;
  return 1e-9 * static_cast<double>(queued);
}

void unpin_thread() { sched_setaffinity(0, sizeof(cpu_set_t), &first_affinity()); }

CoreSet own_cores() {
  CoreSet cores;
  for (std::size_t cpu = 0; cpu < cores.size(); ++cpu) {
    if (!CPU_ISSET(cpu, &first_affinity())) continue;
    std::ifstream siblings(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    std::size_t first = 0;
    cores.set(siblings >> first && first < cores.size() ? first : cpu);
  }
  return cores.any() ? cores : cores.set(0);
}

std::string allowed_processors() {
  std::vector<int> numbers;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &first_affinity())) numbers.push_back(cpu);
  }
  return format_ranges(numbers);
}

double core_quota(const std::filesystem::path& root) {
  double cores = INFINITY;
  for (const auto& [folder, version] : control_groups("cpu", root)) {
    // With no limit, the quota is "max" or -1.
    double quota = 0;
    double period = 0;
    if (version == 1) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    } else {
      std::ifstream(folder / "cpu.max") >> quota >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return cores;
}

int usable_threads() {
  return std::max(
      1, static_cast<int>(std::min<double>(CPU_COUNT(&first_affinity()), std::ceil(core_quota()))));
}

int core_share(const CoreSet& own, const std::vector<CoreSet>& on_host, double quota) {
  double share = 0;
  for (std::size_t core = 0; core < own.size(); ++core) {
    if (!own[core]) continue;
    const auto users =
        std::ranges::count_if(on_host, [&](const CoreSet& set) { return set[core]; });
    share += 1 / static_cast<double>(users);
  }
  share = std::min(share, quota / static_cast<double>(on_host.size()));
  return std::max(1, static_cast<int>(share + 1e-6));
}

Index free_host_bytes(const Path& root) {
  const std::optional<Index> kibibytes = number_in(root / "proc/meminfo", "MemAvailable:");
  Index free = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const auto& [folder, version] : control_groups("memory", root)) {
    const GroupFiles& files = version == 1 ? kVersion1 : kVersion2;
    const std::optional<Index> limit = number_in(folder / files.limit);
    if (!limit) continue;
    Index used = number_in(folder / files.usage).value_or(0);
    for (const char* cache : {"active_file ", "inactive_file "})
      used -= number_in(folder / "memory.stat", files.prefix + std::string(cache)).value_or(0);
    free = std::min(free, *limit - std::max<Index>(used, 0));
  }
  return std::max<Index>(free, 0);
}

}  // namespace base
}  // namespace learner
