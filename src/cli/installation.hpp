#pragma once

// What this program was built with, and the files that come with it.

#include <map>
#include <string>

#include "base/files.hpp"

namespace learner::cli {

std::string version_text();

// Installed files are found from the program's own place, so that an installation can be moved.
Path beside_program(const Path& relative);

// Returns the path itself, unless it does not exist and names a shipped model or rank file, such as
// "models/lenet/solver.prototxt" or "4x1x1.rf".
Path own_or_shipped(const Path& path);

}  // namespace learner::cli
