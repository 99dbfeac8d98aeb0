#include "backend/runtime/choice_cache.hpp"

#include <glog/logging.h>
#include <unistd.h>

#include <cstdlib>
#include <random>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/outputs.hpp"
#include "base/text.hpp"

namespace learner::backend {
namespace {

constexpr std::size_t kMostFileBytes = 1 << 16;

// A file has the key, and the choice on the next line. Any other counts as absent.
std::optional<std::size_t> read_choice(const Path& file, const std::string& key,
                                       std::size_t count) {
  try {
    const std::string text = read_file(file, kMostFileBytes);
    if (!text.starts_with(key + "\n") || !text.ends_with('\n')) return std::nullopt;
    const auto choice = parse_integer(trim(std::string_view(text).substr(key.size())));
    if (choice && *choice >= 0 && static_cast<std::size_t>(*choice) < count) return *choice;
  } catch (const Error& error) {
    VLOG(1) << error.what();
  }
  return std::nullopt;
}

// Returns the choice that the file ends up with.
std::size_t publish(const Path& file, const std::string& key, std::size_t count,
                    std::size_t choice) {
  const Path own = fmt::format("{}.{}-{:x}", file.string(), getpid(), std::random_device()());
  prepare_folder_of(own);
  write_output(own, fmt::format("{}\n{}\n", key, choice));
  // Unlike a rename, a link fails if another job was first.
  std::error_code failure;
  std::filesystem::create_hard_link(own, file, failure);
  const std::optional<std::size_t> first = read_choice(file, key, count);
  if (!first) std::filesystem::rename(own, file, failure);
  std::filesystem::remove(own, failure);
  return first.value_or(choice);
}

std::optional<Path> from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<Path>(value) : std::nullopt;
}

}  // namespace

std::optional<Path> ChoiceCache::usual_folder() {
  if (auto given = from_environment("LEARNER_CACHE")) return given;
  if (const auto caches = from_environment("XDG_CACHE_HOME")) return *caches / "learner";
  if (const auto home = from_environment("HOME")) return *home / ".cache" / "learner";
  return std::nullopt;
}

std::size_t ChoiceCache::find(const std::string& key, std::size_t count,
                              const std::function<std::size_t()>& choose) {
  const std::string full_key = fmt::format("{}; {} candidates", key, count);
  if (const auto known = known_.find(full_key); known != known_.end()) return known->second;
  if (!folder_) return known_[full_key] = choose();
  const Path file = *folder_ / fmt::format("choice-{:016x}", checksum(full_key));
  if (const auto stored = read_choice(file, full_key, count)) return known_[full_key] = *stored;
  std::size_t choice = choose();
  try {
    choice = publish(file, full_key, count, choice);
  } catch (const Error& error) {
    LOG_FIRST_N(WARNING, 1) << "Timed choices will not be kept: " << error.what()
                            << "; set LEARNER_CACHE to a folder that can be written";
  }
  return known_[full_key] = choice;
}

}  // namespace learner::backend
