#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/owned.hpp"

namespace learner::inline base {

using Path = std::filesystem::path;

// Protobuf's limit on a message, and so on every file that is read whole.
constexpr std::size_t kMaxFileBytes = (std::size_t{1} << 31) - 1;

std::string read_file(const Path& path, std::size_t max_bytes = kMaxFileBytes);

// Gives the file to `take` a piece at a time, and then an empty one.
void read_pieces(const Path& path, std::size_t max_bytes,
                 const std::function<void(std::string_view)>& take);

Path folder_of(const Path& path);

// "D:/data", which names no file here.
bool is_on_windows_drive(std::string_view name);

// Finds a path that `naming_file` gives: from the working folder, then from that file's folder,
// and then beside that file, if its folder's path ends as the name's folders do.
// Throws if neither exists; `what` is for the message, as in "the database".
Path find_named_path(const std::string& name, const Path& naming_file, std::string_view what);

// The ever shorter ends of a path, without its leading folders. They serve only as suggestions,
// because two paths may end alike.
std::vector<std::string> shorter_paths(std::string_view name);

// Throws "cannot ACTION PATH" and errno's text. A disk or a server that fails gives a MachineError.
[[noreturn]] void fail_on_file(const char* action, const Path& path);

// The text of errno.
std::string system_error_text();

// An open file. Any thread may read it.
class Descriptor : Immovable {
 public:
  // `flags` are open(2)'s. A failure leaves errno, and is_open() false.
  Descriptor(std::filesystem::path path, int flags);
  // Opens for reading, or throws.
  explicit Descriptor(std::filesystem::path path);
  ~Descriptor();

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }
  std::size_t size() const;

  // Throws if the file ends sooner.
  std::string read(std::size_t offset, std::size_t count) const;
  // A failure leaves errno.
  bool write(std::string_view bytes) const;

  // Turns off the kernel's read-ahead, which would fetch bytes that are for other ranks.
  void expect_random_reads() const;
  // Starts to fetch these bytes, and does not wait for them.
  void prefetch(std::size_t offset, std::size_t count) const;

 private:
  std::filesystem::path path_;
  int number_;
};

// XXH3, which reads as fast as memory does. An earlier result as `seed` chains two pieces.
std::uint64_t checksum(std::string_view bytes, std::uint64_t seed = 0);

}  // namespace learner::inline base
