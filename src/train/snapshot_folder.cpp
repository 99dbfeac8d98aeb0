#include "train/snapshot_folder.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "base/clock.hpp"
#include "base/liveness.hpp"
#include "base/text.hpp"
#include "train/snapshot.hpp"

namespace learner {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBest = "_best.caffemodel";
constexpr std::string_view kIteration = "_iter_";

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
    : prefix_(std::move(prefix)), lock_(prefix_ + ".lock") {}

Path SnapshotFolder::best_file() const { return prefix_ + std::string(kBest); }

void SnapshotFolder::lock(double patience) {
  prepare_to_write(prefix_);
  const auto locks = [&] {
    note_progress();
    return lock_.try_lock();
  };
  if (lock_.is_held() || poll_until(patience, locks)) return;
  fail(
      "a job that still runs ({}) writes its snapshots to {}; stop it, or choose another "
      "snapshot_prefix",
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

std::optional<Path> SnapshotFolder::newest_whole() const {
  const std::vector<File> all = files();
  for (auto file = all.rbegin(); file != all.rend(); ++file) {
    if (!file->is_state || file->is_partial) continue;
    for (const File& part : all) {
      if (part.iteration == file->iteration && !part.is_partial)
        const Descriptor reachable(part.path);
    }
    try {
      read_snapshot(file->path, {});
      return file->path;
    } catch (const NewerFormatError&) {
      throw;
    } catch (const Error& error) {
      LOG(WARNING) << fmt::format("Skipping the damaged snapshot {}: {}", file->path.string(),
                                  error.what());
    }
  }
  return std::nullopt;
}

bool SnapshotFolder::holds(const Path& file) const {
  const std::optional<File> own = recognise(file);
  return own && is_among(file, {own->path});
}

void SnapshotFolder::take_over(const Takeover& takeover) {
  const bool goes_on = takeover.resumed && holds(*takeover.resumed);
  std::vector<Path> others;
  for (const File& file : files()) {
    const bool is_past = goes_on && file.iteration.value_or(0) <= takeover.iteration;
    const bool needs_no_copy = takeover.resumed || takeover.deletes;
    if (file.is_partial) {
      remove_file(file.path);
    } else if (!is_past && !(needs_no_copy && is_among(file.path, takeover.inputs))) {
      others.push_back(file.path);
    }
  }
  if (others.empty()) return;
  if (takeover.resumed || !takeover.deletes) return move_aside(others, takeover.inputs);
  for (const Path& file : others) remove_file(file);
  LOG(INFO) << fmt::format("Deleted {} of an earlier run (--overwrite)",
                           counted(std::ssize(others), "file"));
}

void SnapshotFolder::move_aside(const std::vector<Path>& files,
                                const std::vector<Path>& inputs) const {
  std::error_code error;
  Path folder;
  for (int number = 1; folder.empty() || fs::exists(fs::symlink_status(folder, error)); ++number)
    folder = fmt::format("{}_earlier_{}", prefix_, number);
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
  LOG(WARNING) << fmt::format("Moved {} of an earlier run to {}",
                              counted(std::ssize(files), "file"), folder.string());
}

// A model without a state is one that somebody chose to keep, so it stays. A state goes before its
// model for that to be all that a kill can leave.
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

}  // namespace learner
