#include "base/control_groups.hpp"

#include <algorithm>
#include <fstream>

#include "base/text.hpp"

namespace learner {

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

}  // namespace learner
