#pragma once

// What the reader and the writer of databases share.

#include <lmdb.h>

#include <csignal>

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

// Touching a mapped page that the file lacks, or that the disk cannot read, raises SIGBUS. While
// this object lives, that is an error of the step that touched it.
class GuardedWalk : Immovable {
 public:
  GuardedWalk();
  ~GuardedWalk();

  // As mdb_cursor_get with MDB_NEXT.
  int next(MDB_cursor* cursor, MDB_val& key, MDB_val& value) const;

 private:
  struct sigaction before_ {};
};

[[noreturn]] void fail_damaged(const Path& file);

}  // namespace learner::lmdb
