#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "base/owned.hpp"
#include "base/shape.hpp"

namespace learner {

// An LMDB's records by number, in key order. It takes no lock and writes nothing, so the database
// may be read-only; it must not change meanwhile. Any thread may read.
class DatabaseReader : Immovable {
 public:
  struct Record {
    std::string_view key, value;
  };

  // `path` is the folder, or its data.mdb.
  explicit DatabaseReader(const Path& path);
  ~DatabaseReader();

  Index size() const { return std::ssize(records_); }
  const Record& operator[](Index number) const { return records_[number]; }

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
  std::vector<Record> records_;  // They point into the map; only a read touches a value's pages.
};

// Makes a new LMDB. It is written under another name until `finish`, so that a database that looks
// finished is.
class DatabaseWriter : Immovable {
 public:
  explicit DatabaseWriter(const Path& path);
  ~DatabaseWriter();

  // Keys must ascend.
  void add(std::string key, std::string value);
  void finish();

 private:
  void flush();

  struct Handles;
  Path path_, temporary_;
  std::unique_ptr<Handles> handles_;
  std::vector<std::pair<std::string, std::string>> pending_;
  std::size_t pending_bytes_ = 0;
};

}  // namespace learner
