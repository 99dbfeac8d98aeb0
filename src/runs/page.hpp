#pragma once

#include "runs/run_folder.hpp"

namespace learner::runs {

// One HTML page that needs no other file, and runs no script.
std::string report_page(const std::vector<Run>& runs);

}  // namespace learner::runs
