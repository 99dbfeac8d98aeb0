#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "base/shape.hpp"
#include "data/sources/database.hpp"

namespace leveldb {
class DB;
}

namespace learner::data {

// Writes an LMDB. It is in a temporary folder until `finish`, so an incomplete database never looks
// finished.
class DatabaseWriter : Immovable {
 public:
  // With `overwrites`, a database at `path` is replaced in `finish`; other files there stay.
  explicit DatabaseWriter(const Path& path, bool overwrites = false);
  // Selects a LevelDB, which Caffe's feature extractor can write. It never overwrites anything.
  struct LevelDb {};
  DatabaseWriter(const Path& path, LevelDb tag);
  ~DatabaseWriter();

  // A temporary folder on the database's disk, which is removed with the writer.
  const Path& scratch() const { return aside_; }

  // Keys must ascend.
  void add(std::string_view key, std::string_view value);
  // Records how the records were made, and names their classes if they have names.
  void describe(wire::DatabaseInfo info, const ClassNames& classes = {});
  // Lists what was left out, if anything.
  void list_skipped(const std::vector<std::string>& lines);
  // Flushes everything to the disk. After that, `finish` only renames, so several databases can
  // appear together.
  void sync();
  void finish();

 private:
  void claim_room(bool overwrites);
  void commit();
  void replace_old();

  struct Handles;
  Path path_, aside_;
  bool replaces_ = false;
  // The old database is gone, and the new one is still in its temporary folder.
  bool is_only_copy_ = false;
  std::unique_ptr<Descriptor> claim_;  // Locked for as long as this process lives.
  std::unique_ptr<Handles> handles_;
  std::unique_ptr<leveldb::DB> leveldb_;
  std::size_t pending_bytes_ = 0;
  std::string trailer_;
};

}  // namespace learner::data
