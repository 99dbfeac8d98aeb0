#pragma once

#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/job_files.hpp"
#include "base/shape.hpp"

namespace learner {

// An LMDB's records by number, in key order. It takes no lock and writes nothing, so the database
// may be read-only; it must not change meanwhile. Any thread may read.
//
// LMDB itself is used only to find where the records lie. They are then read from the file and not
// through a map, so that none stays in the process's memory, and a failing disk is an error.
class DatabaseReader : Immovable {
 public:
  // `path` is the folder, or its data.mdb. One process of `job` makes the index, and the others
  // take it if their file is a copy.
  explicit DatabaseReader(const Path& path, const JobFiles& job = {});

  const Path& file() const { return path_; }
  Index size() const { return std::ssize(index_); }
  std::string key(Index number) const;
  std::string value(Index number) const;
  void prefetch(Index number) const;

  // Of all records' sizes, and of the keys and last bytes of some. It ignores the file's layout.
  std::uint64_t fingerprint() const;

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

}  // namespace learner
