#include "base/free_memory.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/control_groups.hpp"

namespace learner {
namespace {

using Path = std::filesystem::path;

// What each version of control groups calls things.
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

}  // namespace learner
