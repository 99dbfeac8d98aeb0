#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"

namespace learner::models {

// A model's repository on Hugging Face. Its files go into the cache that the hub's own client uses,
// and that client's environment variables apply.
class HubRepository {
 public:
  // From "OWNER/NAME" or "OWNER/NAME@REVISION". Empty if the text has neither form.
  static std::optional<HubRepository> named(const std::string& text);

  // The file in the cache, after any download. Empty if the repository has no such file.
  std::optional<Path> fetch(const std::string& file);

 private:
  HubRepository(std::string name, std::string revision);
  std::optional<Path> cached(const std::string& file) const;
  std::optional<Path> download(const std::string& file) const;

  std::string name_, revision_;
  Path folder_;
  std::string why_offline_;  // Empty while the hub may be asked.
};

}  // namespace learner::models
