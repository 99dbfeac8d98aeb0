#pragma once

#include <map>
#include <optional>

#include "base/files.hpp"
#include "runs/records.hpp"

namespace learner::runs {

// How one start of a run takes over its folder. It touches only files with the names that runs
// write, so the folder may hold others.
struct Opening {
  Path folder;
  Description description;  // With this start alone.
  std::map<std::string, std::string> resolved =
      {};                   // Prototxt, by "solver", "train_net" and so on.
  bool continues = false;   // What the folder has is this run's past.
  bool overwrites = false;  // If it is not, it is deleted and not moved aside.
};

std::string resolved_file_name(const std::string& name);

// Leaves the metrics of the steps before the start, and no others. Gives the new events file.
Path open_run_folder(Opening opening);

double seconds_since_1970();

// A folder, as far as it has been written.
struct Run {
  Path folder;
  std::optional<Description> description;
  std::vector<Metrics> metrics;
  std::optional<Confusion> confusion;
};

// Warns of what is damaged, and throws if there is nothing.
Run read_run(const Path& folder);

}  // namespace learner::runs
