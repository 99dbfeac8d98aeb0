#pragma once

#include <functional>
#include <string>
#include <vector>

namespace learner::cli {

// A program, or one of its commands.
struct Usage {
  std::string synopsis;
  std::string summary;
  std::vector<std::string> flags;  // The gflags that it takes, apart from glog's.
  std::string example = {};
};

struct CommandLine {
  std::vector<std::string> words;  // The arguments that are not flags.
  std::vector<std::string> flags;  // The names of the flags that were given.
  bool wants_help = false;
  bool wants_version = false;
};

// Parses gflags' syntax and sets the flags. gflags' own parser would end the process, once for each
// rank and with the wrong status; this one throws UsageError.
CommandLine parse_command_line(const std::vector<std::string>& arguments);

// Throws UsageError for a flag that `usage` does not take.
void check_flags(const CommandLine& line, const Usage& usage);

// The text is in the form that help2man can turn into a manual page.
std::string help_text(const Usage& usage);

// The project's version, such as "1.2.3".
std::string own_version();

// Sends glog's lines to standard error.
void start_logging(const char* program);

// The exit status and the message for the exception that is being handled.
struct Failure {
  std::string message;
  int status;
  bool would_repeat = true;  // Whether a retry would fail in the same way.
};
Failure current_failure();

// The whole `main` of a tool that takes from `least` to `most` arguments.
int run_tool(int argc, char** argv, const Usage& usage, std::size_t least, std::size_t most,
             const std::function<void(const std::vector<std::string>&)>& tool);

}  // namespace learner::cli
