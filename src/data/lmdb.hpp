#pragma once

// What the reader and the writer of databases share.

#include <lmdb.h>

#include "base/files.hpp"
#include "base/owned.hpp"

namespace learner::lmdb {

using Transaction = Owned<MDB_txn*, mdb_txn_abort>;

// One file, opened without locks.
class Environment {
 public:
  // `name` is for messages.
  Environment(const Path& file, unsigned flags, Path name);

  MDB_env* get() const { return handle_.get(); }
  MDB_stat statistics() const;
  std::size_t bytes_in_use() const;
  Transaction begin(unsigned flags, MDB_dbi& table) const;
  void check(int status) const;

 private:
  Path name_;
  Owned<MDB_env*, mdb_env_close> handle_;
};

[[noreturn]] void fail_damaged(const Path& file);

}  // namespace learner::lmdb
