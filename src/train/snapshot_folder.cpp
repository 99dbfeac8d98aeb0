#include "train/snapshot_folder.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "base/concurrency.hpp"
#include "base/outputs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "distributed/comm/environment.hpp"
#include "train/snapshot.hpp"

namespace learner::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBest = "_best.caffemodel";
constexpr std::string_view kIteration = "_iter_";
constexpr std::string_view kLock = ".lock";

bool is_among(const Path& file, const std::vector<Path>& files) {
  std::error_code absent;
  return std::ranges::any_of(
      files, [&](const Path& other) { return fs::equivalent(file, other, absent); });
}

void check(const std::error_code& error, const char* action, const Path& path) {
  if (error) fail("cannot {} {}: {}", action, path.string(), error.message());
}

void remove_file(const Path& file) {
  std::error_code error;
  fs::remove(file, error);
  check(error, "remove", file);
  note_progress();
}

}  // namespace

SnapshotFolder::SnapshotFolder(std::string prefix)
    : prefix_(std::move(prefix)), lock_(prefix_ + std::string(kLock)) {}

Path SnapshotFolder::best_file() const { return prefix_ + std::string(kBest); }

void SnapshotFolder::lock(double patience) {
  prepare_folder_of(prefix_);
  const auto locks = [&] {
    note_progress();
    return lock_.try_lock();
  };
  if (lock_.is_held() || poll_until(std::min(patience, 1.0), locks)) return;
  LOG_IF(INFO, patience > 1) << fmt::format("Waiting for {} to release {}", lock_.holder(),
                                            prefix_);
  if (patience > 1 && poll_until(patience, locks)) return;
  fail("a running job ({}) writes its snapshots to {}; stop it, or choose another snapshot_prefix",
       lock_.holder(), prefix_);
}

std::optional<SnapshotFolder::File> SnapshotFolder::recognise(const Path& path) const {
  const std::string base = Path(prefix_).filename();
  std::string rest = path.filename();
  if (!rest.starts_with(base)) return std::nullopt;
  rest.erase(0, base.size());
  File file{.path = prefix_ + rest, .iteration = {}};
  if (const std::size_t mark = rest.find(kPartialMark); mark != std::string::npos) {
    if (!parse_integer(rest.substr(mark + kPartialMark.size()))) return std::nullopt;
    file.is_partial = true;
    rest.resize(mark);
  }
  if (rest == kBest || (rest.empty() && file.is_partial)) return file;
  const std::size_t dot = rest.find('.');
  if (!rest.starts_with(kIteration) || dot == std::string::npos) return std::nullopt;
  file.iteration = parse_integer(rest.substr(kIteration.size(), dot - kIteration.size()));
  const std::string kind = rest.substr(dot);
  file.is_state = kind == ".solverstate" || kind == ".solverstate.h5";
  const bool is_model = kind == ".caffemodel" || kind == ".caffemodel.h5";
  return file.iteration && (file.is_state || is_model) ? std::optional(file) : std::nullopt;
}

std::vector<SnapshotFolder::File> SnapshotFolder::files() const {
  std::vector<File> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder_of(prefix_), error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::optional<File> file = recognise(entry->path())) found.push_back(std::move(*file));
  }
  check(error, "list", folder_of(prefix_));
  std::ranges::sort(found, {}, [](const File& file) {
    return std::tie(file.iteration, file.is_state, file.path);
  });
  return found;
}

bool SnapshotFolder::is_anothers() const {
  std::error_code absent;
  if (!lock_.is_held() && fs::exists(prefix_ + std::string(kLock), absent)) return true;
  try {
    return !files().empty();
  } catch (const Error&) {
    return false;  // A run without snapshots needs no such folder.
  }
}

std::optional<Path> SnapshotFolder::newest_whole() const {
  const std::vector<File> all = files();
  for (auto file = all.rbegin(); file != all.rend(); ++file) {
    if (!file->is_state || file->is_partial) continue;
    distributed::send_notice(
        distributed::Notice::has_snapshot);  // Sent now, in case the job dies while it reads.
    for (const File& part : all) {
      if (part.iteration == file->iteration && !part.is_partial)
        const Descriptor reachable(part.path);
    }
    try {
      read_snapshot(file->path, {});
      return file->path;
    } catch (const caffe::NewerFormatError&) {
      throw;
    } catch (const MachineError&) {
      throw;
    } catch (const Error& error) {
      LOG(WARNING) << fmt::format("Skipping the damaged snapshot {}: {}", file->path.string(),
                                  error.what());
    }
  }
  return std::nullopt;
}

bool SnapshotFolder::holds(const Path& file) const {
  std::error_code error;
  return fs::is_directory(folder_of(prefix_), error) &&
         std::ranges::any_of(files(), [&](const File& own) { return is_among(file, {own.path}); });
}

void SnapshotFolder::take_over(const Takeover& takeover) {
  const bool goes_on = takeover.resumed && holds(*takeover.resumed);
  const bool deletes = takeover.deletes && !takeover.resumed;
  const std::optional<Path> last_weights = deletes ? newest_sound_model() : std::nullopt;
  std::vector<Path> others;
  std::vector<Path> spared;
  Index deleted = 0;
  for (const File& file : files()) {
    const bool is_past =
        goes_on && (file.iteration ? *file.iteration <= takeover.iteration : takeover.keeps_best);
    const bool is_doomed = deletes && !is_among(file.path, takeover.inputs);
    const bool is_spared = is_doomed && (!file.iteration || file.path == last_weights);
    if (file.is_partial || (is_doomed && !is_spared)) {
      remove_file(file.path);
      deleted += file.is_partial ? 0 : 1;
    } else if (!is_past) {
      others.push_back(file.path);
      if (is_spared) spared.push_back(file.path.filename());
    }
  }
  LOG_IF(INFO, deleted > 0) << fmt::format("Deleted {} of an earlier run (--overwrite)",
                                           counted(deleted, "file"));
  // The run's first start has already copied its inputs.
  const auto needs_moving = [&](const Path& file) {
    return !goes_on || !is_among(file, takeover.inputs);
  };
  if (std::ranges::none_of(others, needs_moving)) return;
  const Path folder = move_aside(others, takeover.inputs);
  for (const Path& name : spared) spared_.push_back(folder / name);
  LOG_IF(INFO, !spared.empty()) << fmt::format(
      "The earlier run's last weights stay in {} until this run has saved its own",
      folder.string());
  LOG_IF(WARNING, others.size() > spared.size())
      << fmt::format("Moved {} of an earlier run to {}",
                     counted(std::ssize(others) - std::ssize(spared), "file"), folder.string());
}

void SnapshotFolder::delete_spared() {
  std::error_code stays;
  for (const Path& file : std::exchange(spared_, {})) {
    fs::remove(file, stays);
    fs::remove(file.parent_path(), stays);
  }
}

std::optional<Path> SnapshotFolder::newest_sound_model() const {
  const std::vector<File> all = files();
  for (auto file = all.rbegin(); file != all.rend(); ++file) {
    if (file->is_partial || file->is_state || !file->iteration) continue;
    try {
      if (!caffe::parse_weights(read_file(file->path), file->path).layers.empty())
        return file->path;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

Path SnapshotFolder::move_aside(const std::vector<Path>& files,
                                const std::vector<Path>& inputs) const {
  std::error_code error;
  Path folder = first_free_name(prefix_ + "_earlier_");
  fs::create_directory(folder, error);
  check(error, "make the folder", folder);
  for (const Path& file : files) {
    if (is_among(file, inputs)) {
      fs::copy_file(file, folder / file.filename(), error);
    } else {
      fs::rename(file, folder / file.filename(), error);
    }
    check(error, "move aside", file);
    note_progress();
  }
  return folder;
}

// Weights without a state are kept, because somebody chose to keep them. A state is deleted before
// its weights, so that a kill never leaves a state without them.
void SnapshotFolder::keep_newest(int count) const {
  const std::vector<File> all = files();
  std::set<Index> iterations;
  for (auto file = all.rbegin(); file != all.rend(); ++file) {
    if (file->is_partial || !file->iteration) continue;
    if (file->is_state) iterations.insert(*file->iteration);
    if (std::ssize(iterations) > count && iterations.contains(*file->iteration))
      remove_file(file->path);
  }
}

}  // namespace learner::train
