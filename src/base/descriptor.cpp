#include "base/descriptor.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/outputs.hpp"

namespace learner {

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
    if (got == 0) fail<DataError>("{} is cut short", path_.string());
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

}  // namespace learner
