#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/owned.hpp"

namespace learner {
inline namespace base {

using Path = std::filesystem::path;

// Protobuf's limit on a message, and so on every file that is read whole.
constexpr std::size_t kMaxFileBytes = (std::size_t{1} << 31) - 1;

std::string read_file(const Path& path, std::size_t max_bytes = kMaxFileBytes);

// Passes the file to `take` piece by piece, followed by an empty piece.
void read_pieces(const Path& path, std::size_t max_bytes,
                 const std::function<void(std::string_view)>& take);

Path folder_of(const Path& path);

// True for a path such as "D:/data", which cannot name a file on Linux.
bool is_on_windows_drive(std::string_view name);

// Resolves a path that is written in `naming_file`. It tries the working folder, then that file's
// folder, and then the file name alone beside that file, if that folder's path ends with the name's
// folders. Throws if none exists; `what` is for the message, as in "the database".
Path find_named_path(const std::string& name, const Path& naming_file, std::string_view what);

// The path with more and more of its leading folders removed. These are only for suggestions,
// because different paths may end in the same way.
std::vector<std::string> shorter_paths(std::string_view name);

// Throws "cannot ACTION PATH" and errno's text. A disk or a server that fails gives a MachineError.
[[noreturn]] void fail_on_file(const char* action, const Path& path);

// The text of errno.
std::string system_error_text();

// An open file. Any thread may read it.
class Descriptor : Immovable {
 public:
  // `flags` are open(2)'s. On failure, errno is set and is_open() is false.
  Descriptor(std::filesystem::path path, int flags);
  // Opens for reading, or throws.
  explicit Descriptor(std::filesystem::path path);
  ~Descriptor();

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }
  std::size_t size() const;

  // Throws if the file ends sooner.
  std::string read(std::size_t offset, std::size_t count) const;
  // On failure, returns false and sets errno.
  bool write(std::string_view bytes) const;

  // Turns off the kernel's read-ahead, which would fetch bytes that are for other ranks.
  void expect_random_reads() const;
  // Starts to fetch these bytes, and does not wait for them.
  void prefetch(std::size_t offset, std::size_t count) const;

 private:
  std::filesystem::path path_;
  int number_;
};

// XXH3, which is as fast as memory. To chain two pieces, pass the first result as `seed`.
std::uint64_t checksum(std::string_view bytes, std::uint64_t seed = 0);

}  // namespace base
}  // namespace learner
