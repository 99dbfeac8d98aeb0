#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/outputs.hpp"
#include "base/shape.hpp"

namespace learner::train {

// The files under a snapshot prefix. Only rank 0 has one.
class SnapshotFolder : Immovable {
 public:
  // Which existing files belong to this run, and what happens to the others.
  struct Takeover {
    std::optional<Path> resumed = {};
    int iteration = 0;
    std::vector<Path> inputs = {};  // They stay in place, for a restart to read again.
    bool deletes = false;
    bool keeps_best = true;
  };

  explicit SnapshotFolder(std::string prefix);

  Path best_file() const;

  // Makes the folder, and keeps other jobs out. Waits up to `patience` seconds for one to end.
  void lock(double patience = 1);

  // Whether another job has the prefix, or has left snapshots under it.
  bool is_anothers() const;

  // Logs each newer snapshot that is damaged. One that cannot be accessed is an error.
  std::optional<Path> newest_whole() const;

  // Whether `file` is one of the prefix's, or a link to one.
  bool holds(const Path& file) const;

  // Afterwards the prefix has only snapshots from this run's past. If an earlier run is to be
  // deleted, its last valid weights and its best weights are kept aside until `delete_spared`.
  void take_over(const Takeover& takeover);
  void delete_spared();

  // Removes all but the newest `count` snapshots.
  void keep_newest(int count) const;

 private:
  struct File {
    Path path;
    std::optional<Index> iteration;  // The best model has none.
    bool is_state = false;
    bool is_partial = false;
  };

  std::optional<File> recognise(const Path& path) const;
  // Oldest first, and each model before its state.
  std::vector<File> files() const;
  // Returns their new folder.
  Path move_aside(const std::vector<Path>& files, const std::vector<Path>& inputs) const;
  std::optional<Path> newest_sound_model() const;

  const std::string prefix_;
  FileLock lock_;
  std::vector<Path> spared_;
};

}  // namespace learner::train
