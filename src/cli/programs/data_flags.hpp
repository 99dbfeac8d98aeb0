#pragma once

// The flags that the data tools share. Each tool is one source file, so they are defined here.

#include <gflags/gflags.h>

#include "base/error.hpp"
#include "base/resources.hpp"

DEFINE_string(backend, "lmdb",
              "for Caffe's scripts; databases are always written as lmdb, and both lmdb and "
              "leveldb are read");
DEFINE_bool(overwrite, false, "overwrite the output if it exists");
DEFINE_uint32(threads, 0, "how many threads to use; the default is one for each processor");

namespace learner::cli {

// Caffe's scripts pass --backend to each data tool.
inline void check_backend(const std::string& backend = FLAGS_backend) {
  if (backend == "lmdb") return;
  fail<UsageError>(
      "the backend is \"{}\"; only lmdb can be written, and a Data layer reads it whatever its "
      "`backend` field says",
      backend);
}

inline int chosen_threads() {
  constexpr std::uint32_t kMostThreads = 1024;
  if (FLAGS_threads > kMostThreads) {
    fail<UsageError>("--threads is {}; the limit is {}", FLAGS_threads, kMostThreads);
  }
  return FLAGS_threads > 0 ? static_cast<int>(FLAGS_threads) : usable_threads();
}

}  // namespace learner::cli
