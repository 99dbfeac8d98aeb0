#include "base/file_lock.hpp"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "base/abort.hpp"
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

bool FileLock::is_held() const { return file_ && has_name(*file_, path_); }

FileLock::~FileLock() {
  if (is_held()) unlink(path_.c_str());
}

bool FileLock::try_lock() {
  const auto file = std::make_shared<const Descriptor>(path_, O_RDWR | O_CREAT);
  if (!file->is_open()) fail_on_file("write", path_);
  const int refusal = flock(file->number(), LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  // The last holder may have removed the file since it was opened.
  if (refusal == EWOULDBLOCK || !has_name(*file, path_)) return false;
  file_ = file;
  on_abort([held = std::weak_ptr(file_), path = path_] {
    if (const auto still = held.lock(); still && has_name(*still, path)) unlink(path.c_str());
  });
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
