#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace learner::launch {

// A program on the PATH, and its arguments. No shell reads them.
using CommandWords = std::vector<std::string>;

std::optional<Path> find_on_path(const std::string& program);

// Starts it with its standard error in `log`. No signal from a terminal reaches it.
pid_t start_in_own_session(const CommandWords& command, int log);
// Kills all that is left of what such a process has started.
void kill_session(pid_t leader);

struct Captured {
  bool has_succeeded;
  std::string output;  // Standard output and standard error together.
};

// It is stopped after `seconds`.
Captured run_captured(const CommandWords& command, double seconds);

// As it would be typed into a shell.
std::string quote_for_shell(const CommandWords& command);

}  // namespace learner::launch
