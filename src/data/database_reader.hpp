#pragma once

#include <memory>
#include <string>

#include "base/job_files.hpp"
#include "base/shape.hpp"

namespace learner {

// A database's records by number, in key order. It takes no lock and writes nothing, so the
// database may be read-only; it must not change meanwhile. Any thread may read.
class DatabaseReader : Immovable {
 public:
  virtual ~DatabaseReader() = default;

  // The one that marks its folder as a database.
  virtual const Path& file() const = 0;
  virtual Index size() const = 0;
  virtual std::string key(Index number) const = 0;
  virtual std::string value(Index number) const = 0;
  virtual void prefetch(Index /*number*/) const {}
  // Of what the records hold, judging by some of them, and not of where they lie.
  virtual std::uint64_t fingerprint() const = 0;
};

// Its files show which kind it is. One process of `job` makes the index.
std::unique_ptr<const DatabaseReader> open_database(const Path& path, const JobFiles& job);

}  // namespace learner
