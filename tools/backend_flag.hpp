#pragma once

#include <gflags/gflags.h>

#include "base/error.hpp"

// Caffe's scripts pass it to each data tool. Each tool is one source file, so it is defined here.
DEFINE_string(backend, "lmdb", "the kind of database; only lmdb");

inline void check_backend() {
  if (FLAGS_backend == "lmdb") return;
  learner::fail<learner::UsageError>("--backend is \"{}\"; only lmdb is supported", FLAGS_backend);
}
