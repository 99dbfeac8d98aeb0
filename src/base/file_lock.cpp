#include "base/file_lock.hpp"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner {
namespace {

bool has_name(const Descriptor& file, const Path& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(file.number(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

}  // namespace

FileLock::~FileLock() {
  if (file_ && has_name(*file_, path_)) unlink(path_.c_str());
}

bool FileLock::try_lock() {
  if (!file_.emplace(path_, O_RDWR | O_CREAT).is_open()) {
    const std::string reason = system_error_text();
    file_.reset();
    fail("cannot write {}: {}", path_.string(), reason);
  }
  const int refusal = flock(file_->number(), LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  // The last holder may have removed the file since it was opened.
  if (refusal == EWOULDBLOCK || !has_name(*file_, path_)) {
    file_.reset();
    return false;
  }
  LOG_IF(WARNING, refusal != 0) << fmt::format(
      "The file system cannot lock {}, so nothing keeps a second job out", path_.string());
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  // Only for messages, so a full disk does not matter.
  if (ftruncate(file_->number(), 0) == 0)
    file_->write(fmt::format("process {} on host {}\n", getpid(), host.data()));
  return true;
}

std::string FileLock::holder() const {
  std::string line;
  std::getline(std::ifstream(path_), line);
  return line.empty() ? "another process" : printable(line.substr(0, 300));
}

}  // namespace learner
