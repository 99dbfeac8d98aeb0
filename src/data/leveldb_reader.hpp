#pragma once

#include "data/database_reader.hpp"

namespace learner {

// The file that every LevelDB's folder has.
constexpr const char* kLevelDbMark = "CURRENT";

// LevelDB keeps keys among their values, so making the index reads the whole database.
std::unique_ptr<const DatabaseReader> open_leveldb(const Path& folder, const JobFiles& job);

}  // namespace learner
