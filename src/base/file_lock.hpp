#pragma once

#include <memory>

#include "base/files.hpp"

namespace learner {

// A file that one process at a time holds. The system frees it if that process dies.
class FileLock : Immovable {
 public:
  explicit FileLock(Path path) : path_(std::move(path)) {}
  // Removes the file, if it is held. So does an abort.
  ~FileLock();

  // False while another process holds it. On a file system without locks it warns, and succeeds.
  bool try_lock();
  // Not once the file has been moved or removed.
  bool is_held() const;

  // "process 12 on host a", as the holder wrote it.
  std::string holder() const;

 private:
  const Path path_;
  std::shared_ptr<const Descriptor> file_;
};

}  // namespace learner
