#include "data/database_reader.hpp"

#include "data/leveldb_reader.hpp"
#include "data/lmdb_reader.hpp"

namespace learner {

std::unique_ptr<const DatabaseReader> open_database(const Path& path, const JobFiles& job) {
  std::error_code error;
  const auto has = [&](const char* name) { return std::filesystem::exists(path / name, error); };
  if (has(kLevelDbMark) && !has("data.mdb")) return open_leveldb(path, job);
  return std::make_unique<LmdbReader>(path, job);
}

}  // namespace learner
