#pragma once

// What this program was built with, and the files that come with it.

#include <map>
#include <string>

#include "base/files.hpp"

namespace learner::cli {

std::string version_text();

// The path itself, unless nothing is there and it names a shipped model or rank file, as
// "models/lenet/solver.prototxt" and "4x1x1.rf" do.
Path own_or_shipped(const Path& path);

}  // namespace learner::cli
