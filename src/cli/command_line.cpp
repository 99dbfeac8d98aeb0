#include "cli/command_line.hpp"

#include <gflags/gflags.h>
#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/outputs.hpp"
#include "base/process.hpp"
#include "base/resources.hpp"
#include "base/text.hpp"

namespace learner::cli {
namespace {

// This runs before the initialisers of shared libraries, of which OpenMP's may pin the thread.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kAtStart)() = [] { own_processors(); };

bool find_flag(const std::string& name, gflags::CommandLineFlagInfo& info) {
  return gflags::GetCommandLineFlagInfo(name.c_str(), &info);
}

[[noreturn]] void unknown_flag(const std::string& name) {
  std::vector<gflags::CommandLineFlagInfo> all;
  gflags::GetAllFlags(&all);
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const auto& info : all) names.push_back(info.name);
  fail<UsageError>("unknown flag --{}{}", name, did_you_mean(name, names));
}

// Sets the flag at `index`, and advances `index` past its value. Returns its name.
std::string set_flag(const std::vector<std::string>& arguments, std::size_t& index) {
  std::string name = arguments[index];
  name.erase(0, name.starts_with("--") ? 2 : 1);
  std::optional<std::string> value;
  if (const std::size_t equals = name.find('='); equals != std::string::npos) {
    value = name.substr(equals + 1);
    name.resize(equals);
  }
  gflags::CommandLineFlagInfo info;
  if (!find_flag(name, info)) {
    const bool negates = !value && name.starts_with("no") && find_flag(name.substr(2), info);
    if (!negates || info.type != "bool") unknown_flag(name);
    value = "false";
  }
  if (!value && info.type == "bool") value = "true";
  if (!value && ++index == arguments.size()) fail<UsageError>("--{} needs a value", name);
  if (!value) value = arguments[index];
  if (gflags::SetCommandLineOption(info.name.c_str(), value->c_str()).empty()) {
    fail<UsageError>("--{} takes a value of type {}, not \"{}\"", name, info.type, *value);
  }
  return info.name;
}

bool is_logging_flag(const std::string& name) {
  gflags::CommandLineFlagInfo info;
  if (!find_flag(name, info)) return false;
  // Which of these defines glog's flags depends on its version.
  return std::ranges::any_of(
      std::array{"logging.cc", "vlog_is_on.cc", "flags.cc"},
      [&](const char* file) { return Path(info.filename).filename() == file; });
}

}  // namespace

CommandLine parse_command_line(const std::vector<std::string>& arguments) {
  CommandLine line;
  bool flags_ended = false;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string& word = arguments[index];
    if (flags_ended || !word.starts_with('-') || word == "-") {
      line.words.push_back(word);
    } else if (word == "--") {
      flags_ended = true;
    } else if (word == "-h" || word == "-help" || word == "--help") {
      line.wants_help = true;
    } else if (word == "-version" || word == "--version") {
      line.wants_version = true;
    } else {
      line.flags.push_back(set_flag(arguments, index));
    }
  }
  return line;
}

void check_flags(const CommandLine& line, const Usage& usage) {
  for (const std::string& flag : line.flags) {
    if (std::ranges::count(usage.flags, flag) > 0 || is_logging_flag(flag)) continue;
    fail<UsageError>("--{} does not apply to `{}`{}", flag, usage.synopsis,
                     did_you_mean(flag, usage.flags));
  }
}

std::string help_text(const Usage& usage) {
  std::string text = fmt::format("Usage: {}\n\n{}\n", usage.synopsis, usage.summary);
  if (!usage.flags.empty()) text += "\nOptions:\n";
  for (const std::string& flag : usage.flags) {
    text += fmt::format("  {:<18} {}\n", (flag.size() == 1 ? "-" : "--") + flag,
                        gflags::GetCommandLineFlagInfoOrDie(flag.c_str()).description);
  }
  return text + fmt::format("\nExample:\n  {}\n", usage.example);
}

std::string own_version() { return LEARNER_VERSION; }

void start_logging(const char* program) {
  // Caffe's default: with --log_dir, lines go to a file there too.
  FLAGS_alsologtostderr = true;
  FLAGS_logtostderr = FLAGS_log_dir.empty();
  FLAGS_log_year_in_prefix = false;  // Caffe's log parser expects no year.
  google::InitGoogleLogging(program);
}

Failure current_failure() {
  try {
    throw;
  } catch (const UsageError& error) {
    return {error.what(), 2};
  } catch (const MachineError& error) {
    return {.message = error.what(), .status = 1, .would_repeat = false};
  } catch (const Error& error) {
    return {error.what(), 1};
  } catch (const std::bad_alloc&) {
    return {"out of host memory", 1};
  } catch (const std::system_error& error) {
    return {error.what(), 1};
  } catch (const std::exception& error) {
    return {fmt::format("unexpected failure: {}", error.what()), 1};
  }
}

int run_tool(int argc, char** argv, const Usage& usage, std::size_t least, std::size_t most,
             const std::function<void(const std::vector<std::string>&)>& tool) {
  reserve_standard_streams();
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond the file size limit then fails like any other.
  try {
    const CommandLine line = parse_command_line({argv + 1, argv + argc});
    if (line.wants_help) {
      fmt::print("{}", help_text(usage));
      return 0;
    }
    if (line.wants_version) {
      fmt::print("{} (learner) {}\n", Path(argv[0]).filename().string(), own_version());
      return 0;
    }
    check_flags(line, usage);
    if (line.words.size() < least || line.words.size() > most) {
      fail<UsageError>("usage: {}", usage.synopsis);
    }
    start_logging(argv[0]);
    defer_interrupts();
    tool(line.words);
    finish_standard_output();
    return 0;
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    print_error(failure.message);
    return failure.status;
  }
}

}  // namespace learner::cli
