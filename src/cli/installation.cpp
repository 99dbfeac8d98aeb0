#include "cli/installation.hpp"

#include <fmt/format.h>

#include "backend/cpu/convolution.hpp"
#include "backend/cuda/cuda.hpp"
#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "data/image/processing.hpp"
#include "distributed/comm/world.hpp"

namespace learner::cli {
namespace {

// It counts from the program, so that an installation can be moved.
Path shipped_files() {
  std::error_code error;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", error);
  return (program.parent_path() / LEARNER_SHIPPED_FILES).lexically_normal();
}

}  // namespace

std::map<std::string, std::string> versions() {
  std::map<std::string, std::string> all{{"learner", own_version()},
                                         {"CUDA", cuda::library_versions()},
                                         {"MPI", World::library_version()},
                                         {"oneDNN", cpu::onednn_version()},
                                         {"OpenCV", opencv_version()}};
  for (const std::string& entry : split(LEARNER_LIBRARIES, ',')) {
    const std::size_t equals = entry.find('=');
    if (equals + 1 < entry.size()) all[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return all;
}

std::string version_text() {
  std::string text = fmt::format("learner {}\n\n", own_version());
  for (const auto& [name, version] : versions()) {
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
