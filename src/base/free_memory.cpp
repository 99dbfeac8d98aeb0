#include "base/free_memory.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

namespace learner {
namespace {

using Path = std::filesystem::path;

// What each version of control groups calls things.
struct GroupFiles {
  const char *mount, *limit, *usage, *prefix;
};
constexpr GroupFiles kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                               "memory.usage_in_bytes", "total_"};
constexpr GroupFiles kVersion2{"sys/fs/cgroup", "memory.max", "memory.current", ""};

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

// Any group above the process's may have the limit, as a Slurm job's does.
Index free_in_groups(const Path& root, const GroupFiles& files, Path group, Index free) {
  for (group = group.relative_path();; group = group.parent_path()) {
    const Path folder = root / files.mount / group;
    if (const std::optional<Index> limit = number_in(folder / files.limit)) {
      Index used = number_in(folder / files.usage).value_or(0);
      for (const char* cache : {"active_file ", "inactive_file "})
        used -= number_in(folder / "memory.stat", files.prefix + std::string(cache)).value_or(0);
      free = std::min(free, *limit - std::max<Index>(used, 0));
    }
    if (group.empty()) return free;
  }
}

}  // namespace

Index free_host_bytes(const Path& root) {
  const std::optional<Index> kibibytes = number_in(root / "proc/meminfo", "MemAvailable:");
  Index free = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string controllers_and_path = line.substr(line.find(':') + 1);
    const std::size_t colon = controllers_and_path.find(':');
    const std::string controllers = controllers_and_path.substr(0, colon);
    if (!controllers.empty() && controllers != "memory") continue;
    free = free_in_groups(root, controllers.empty() ? kVersion2 : kVersion1,
                          controllers_and_path.substr(colon + 1), free);
  }
  return std::max<Index>(free, 0);
}

}  // namespace learner
