#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/shape.hpp"
#include "base/text_file.hpp"

namespace learner::data {

// A database's records by number, in key order. It takes no lock and writes nothing, so the
// database may be read-only; it must not change meanwhile. Any thread may read.
class DatabaseReader : Immovable {
 public:
  virtual ~DatabaseReader() = default;

  // The file that marks its folder as a database.
  virtual const Path& file() const = 0;
  virtual Index size() const = 0;
  virtual std::string key(Index number) const = 0;
  virtual std::string value(Index number) const = 0;
  virtual void prefetch(Index /*number*/) const {}
  // A hash of the content of some records. It does not depend on where they are stored.
  virtual std::uint64_t fingerprint() const = 0;
};

// Detects the kind of database from its files. One process of `job` builds the index.
std::unique_ptr<const DatabaseReader> open_database(const Path& path, const JobFiles& job);

// The file that every LevelDB's folder has.
constexpr const char* kLevelDbMark = "CURRENT";

// LevelDB stores keys together with their values, so building the index reads the whole database.
std::unique_ptr<const DatabaseReader> open_leveldb(const Path& folder, const JobFiles& job);

// LMDB itself is used only to find where the records lie. They are then read from the file and not
// through a memory map, so that they do not stay in the process's memory, and a failing disk gives
// an error instead of a signal.
class LmdbReader : public DatabaseReader {
 public:
  // `path` is the folder, or its data.mdb. One process of `job` makes the index, and the others
  // take it if their file is a copy.
  explicit LmdbReader(const Path& path, const JobFiles& job = {});

  const Path& file() const override { return path_; }
  Index size() const override { return std::ssize(index_); }
  std::string key(Index number) const override;
  std::string value(Index number) const override;
  void prefetch(Index number) const override;
  std::uint64_t fingerprint() const override;

  struct Entry {
    std::uint64_t key_offset, value_offset;
    std::uint32_t key_bytes, value_bytes;
  };

 private:
  std::uint64_t layout_stamp() const;
  bool adopt(std::string_view offer);

  const Path path_;
  const Descriptor file_;
  std::vector<Entry> index_;
};

}  // namespace learner::data
