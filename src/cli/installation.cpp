#include "cli/installation.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "monitor/run_record.hpp"

namespace learner::cli {
namespace {

Path shipped_files() { return beside_program(LEARNER_SHIPPED_FILES); }

}  // namespace

Path beside_program(const Path& relative) {
  std::error_code error;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", error);
  return (program.parent_path() / relative).lexically_normal();
}

std::string version_text() {
  std::string text = fmt::format("learner {}\n\n", own_version());
  for (const auto& [name, version] : monitor::versions()) {
    if (name != "learner") text += fmt::format("  {:<15} {}\n", name, version);
  }
  return text + fmt::format("\nModels and rank files: {}\n", shipped_files().string());
}

Path own_or_shipped(const Path& path) {
  std::error_code error;
  if (std::filesystem::exists(std::filesystem::symlink_status(path, error))) return path;
  for (const char* folder : {"", "models", "rankfiles"}) {
    Path shipped = shipped_files() / folder / path;
    if (std::filesystem::is_regular_file(shipped, error)) return shipped;
  }
  return path;
}

}  // namespace learner::cli
