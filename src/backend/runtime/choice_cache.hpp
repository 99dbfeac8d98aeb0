#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/files.hpp"

namespace learner::backend {

// Remembers choices that were made by timing, across runs. Each has a small file of its own, which
// is whole or absent, and the first job to write it decides for all that share the folder. Without
// a folder that can be written, a choice lasts for the process.
class ChoiceCache {
 public:
  // $LEARNER_CACHE, or else `learner` in the user's cache folder.
  static std::optional<Path> usual_folder();

  explicit ChoiceCache(std::optional<Path> folder) : folder_(std::move(folder)) {}

  // One of `count` candidates. The key must hold all that the list and its speeds depend on.
  std::size_t find(const std::string& key, std::size_t count,
                   const std::function<std::size_t()>& choose);

 private:
  std::optional<Path> folder_;
  std::map<std::string, std::size_t> known_;
};

}  // namespace learner::backend
