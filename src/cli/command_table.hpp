#pragma once

#include "cli/command_line.hpp"
#include "comm/world.hpp"

namespace learner::cli {

struct Command {
  std::string name;
  Usage usage;  // Without a summary, it is not for users.
  void (*run_on_rank)(World&) = nullptr;
  int (*run_outside)(const std::vector<std::string>&) = nullptr;
  bool opens_device = true;
};

std::vector<Command> commands();

}  // namespace learner::cli
