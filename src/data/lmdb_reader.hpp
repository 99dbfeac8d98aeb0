#pragma once

#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "data/database_reader.hpp"

namespace learner {

// LMDB itself is used only to find where the records lie. They are then read from the file and not
// through a map, so that none stays in the process's memory, and a failing disk is an error.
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

}  // namespace learner
