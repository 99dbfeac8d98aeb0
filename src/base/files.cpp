#include "base/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <system_error>

#include "base/error.hpp"
#include "base/outputs.hpp"
#include "base/process.hpp"

namespace learner {
inline namespace base {
namespace {

// A file in examples/mnist names its neighbour "examples/mnist/net.prototxt", wherever that tree
// is.
std::vector<Path> places_of(const Path& name, const Path& naming_file) {
  std::vector<Path> places{name, naming_file.parent_path() / name};
  std::error_code error;
  const Path folder =
      std::filesystem::absolute(naming_file, error).lexically_normal().parent_path();
  if (name.has_parent_path() && folder.string().ends_with("/" + name.parent_path().string()))
    places.push_back(naming_file.parent_path() / name.filename());
  return places;
}

}  // namespace

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

std::string system_error_text() { return std::generic_category().message(errno); }

void fail_on_file(const char* action, const Path& path) {
  constexpr std::array kOutages{EIO,       ESTALE,    ENOTCONN,    ETIMEDOUT,
                                ESHUTDOWN, EHOSTDOWN, EHOSTUNREACH};
  const bool is_outage = std::ranges::count(kOutages, errno) > 0;
  const std::string reason = system_error_text();
  const std::string message = fmt::format("cannot {} {}: {}", action, path.string(), reason);
  if (is_outage) throw MachineError(message);
  throw Error(message);
}

void read_pieces(const Path& path, std::size_t max_bytes,
                 const std::function<void(std::string_view)>& take) {
  const Descriptor file(path);
  const auto check_size = [&](std::size_t size) {
    if (size > max_bytes) fail("{} exceeds the limit of {} bytes", path.string(), max_bytes);
  };
  check_size(file.size());
  std::string piece(std::size_t{1} << 16, '\0');
  for (std::size_t done = 0;;) {
    const ssize_t count = read(file.number(), piece.data(), piece.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on_file("read", path);
    check_size(done += count);  // A pipe's size is not known in advance.
    take(std::string_view(piece).substr(0, count));
    if (count == 0) return;
    note_progress();
  }
}

std::string read_file(const Path& path, std::size_t max_bytes) {
  std::string bytes;
  read_pieces(path, max_bytes, [&](std::string_view piece) {
    std::error_code no_size;
    if (const std::size_t size = bytes.empty() ? std::filesystem::file_size(path, no_size) : 0;
        size > 0 && !no_size)
      bytes.reserve(size);
    bytes += piece;
  });
  return bytes;
}

bool is_on_windows_drive(std::string_view name) {
  return name.size() > 2 && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
         name[1] == ':' && (name[2] == '/' || name[2] == '\\');
}

std::vector<std::string> shorter_paths(std::string_view name) {
  std::vector<std::string> ends;
  for (std::size_t i = 1; i + 1 < name.size(); ++i) {
    const auto is_slash = [&](std::size_t at) { return name[at] == '/' || name[at] == '\\'; };
    if (is_slash(i) && !is_slash(i + 1)) ends.emplace_back(name.substr(i + 1));
  }
  return ends;
}

Path find_named_path(const std::string& name, const Path& naming_file, std::string_view what) {
  if (name.empty()) fail("no path is given for {}", what);
  std::error_code error;
  const auto find = [&](const std::string& spelling) -> std::optional<Path> {
    for (Path path : places_of(spelling, naming_file)) {
      if (std::filesystem::exists(path, error)) return path;
    }
    return std::nullopt;
  };
  if (const std::optional<Path> found = find(name)) return *found;
  std::string hint;
  for (const std::string& end : shorter_paths(name)) {
    if (hint.empty() && find(end)) hint = fmt::format("; did you mean \"{}\"?", end);
  }
  if (Path(name).is_absolute() || is_on_windows_drive(name))
    fail("{} \"{}\" does not exist{}", what, name, hint);
  fail("{} \"{}\" does not exist in the working folder ({}) or beside {}{}", what, name,
       std::filesystem::current_path(error).string(), naming_file.string(), hint);
}

Descriptor::Descriptor(Path path, int flags)
    : path_(std::move(path)), number_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {}

Descriptor::Descriptor(Path path) : Descriptor(std::move(path), O_RDONLY) {
  if (!is_open()) fail_on_file("open", path_);
  note_input(path_);
}

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

std::size_t Descriptor::size() const {
  struct stat status {};
  if (fstat(number_, &status) != 0) fail_on_file("read", path_);
  return status.st_size;
}

std::string Descriptor::read(std::size_t offset, std::size_t count) const {
  std::string bytes(count, '\0');
  for (std::size_t done = 0; done < count;) {
    const ssize_t got = pread(number_, &bytes[done], count - done, offset + done);
    if (got == 0) fail<DataError>("{} is truncated", path_.string());
    if (got < 0 && errno != EINTR) fail_on_file("read", path_);
    if (got > 0) done += got;
  }
  return bytes;
}

bool Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(number_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

void Descriptor::expect_random_reads() const { posix_fadvise(number_, 0, 0, POSIX_FADV_RANDOM); }

void Descriptor::prefetch(std::size_t offset, std::size_t count) const {
  // Linux cuts each request down to the device's read-ahead size, which is rarely below this.
  constexpr std::size_t kPieceBytes = std::size_t{128} << 10;
  for (std::size_t done = 0; done < count; done += kPieceBytes) {
    posix_fadvise(number_, offset + done, std::min(kPieceBytes, count - done), POSIX_FADV_WILLNEED);
  }
}

std::uint64_t checksum(std::string_view bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace base
}  // namespace learner
