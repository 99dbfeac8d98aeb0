#include "base/cores.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/control_groups.hpp"
#include "base/text.hpp"

namespace learner {

namespace {

cpu_set_t allowed;

void note_allowed() { sched_getaffinity(0, sizeof(allowed), &allowed); }

// These run before the initialisers of shared libraries.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kAtStart)() = note_allowed;

ProcessorSet to_bits(const cpu_set_t& set) {
  ProcessorSet bits;
  for (std::size_t cpu = 0; cpu < bits.size(); ++cpu) bits[cpu] = CPU_ISSET(cpu, &set);
  return bits;
}

}  // namespace

ProcessorSet own_processors() { return to_bits(allowed); }

ProcessorSet parents_processors() {
  cpu_set_t set;
  return to_bits(sched_getaffinity(getppid(), sizeof(set), &set) == 0 ? set : allowed);
}

double seconds_queued_for_processor() {
  std::ifstream counts("/proc/thread-self/schedstat");
  std::uint64_t running = 0;
  std::uint64_t queued = 0;
  counts >> running >> queued;
  return 1e-9 * static_cast<double>(queued);
}

CoreSet reclaim_cores() {
  CoreSet cores;
  if (sched_setaffinity(0, sizeof(allowed), &allowed) != 0) return cores.set(0);
  for (std::size_t cpu = 0; cpu < cores.size(); ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream siblings(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    std::size_t first = 0;
    cores.set(siblings >> first && first < cores.size() ? first : cpu);
  }
  return cores;
}

std::string allowed_processors() {
  std::vector<int> numbers;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) numbers.push_back(cpu);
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
  return std::max(1,
                  static_cast<int>(std::min<double>(CPU_COUNT(&allowed), std::ceil(core_quota()))));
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

}  // namespace learner
