#pragma once

#include <map>

#include "base/owned.hpp"
#include "launch/process.hpp"
#include "launch/rank_file.hpp"

namespace learner::launch {

// A rank file that mpirun can read. It goes with the object, unless it is kept.
class WrittenRankFile : Immovable {
 public:
  // If the user's `original` already has exactly this text, that one serves.
  explicit WrittenRankFile(const RankFile& ranks, const Path& original = {});
  ~WrittenRankFile();

  const Path& path() const { return path_; }
  const RankFile& ranks() const { return ranks_; }
  void keep() { is_temporary_ = false; }

 private:
  Path path_;
  RankFile ranks_;
  bool is_temporary_ = false;
};

// The mpirun on the PATH.
class Mpirun {
 public:
  // Throws unless it is Open MPI's.
  Mpirun();

  // Runs `program` on those ranks, with this process's environment.
  CommandWords command(const WrittenRankFile& file, const CommandWords& program) const;

 private:
  std::string program_;
  int version_ = 0;
  std::map<std::string, std::string> parameters_;  // Of Open MPI 4. In 5, our options win.
};

}  // namespace learner::launch
