#pragma once

#include <filesystem>

#include "base/shape.hpp"

namespace learner {

// What the processes of this host can still get without swapping, within the limits of this one's
// control groups. Cached files count as free. `root` is where /proc and /sys are.
Index free_host_bytes(const std::filesystem::path& root = "/");

}  // namespace learner
