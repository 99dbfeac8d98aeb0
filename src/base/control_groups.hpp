#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace learner {

struct ControlGroup {
  std::filesystem::path folder;
  int version;
};

// This process's group for a controller such as "cpu", and all above it. Any of them may have the
// limit, as a Slurm job's does. `root` is where /proc and /sys are.
std::vector<ControlGroup> control_groups(const std::string& controller,
                                         const std::filesystem::path& root);

}  // namespace learner
