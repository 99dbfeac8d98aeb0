#pragma once

// What the reader and the writer of databases share.

#include <lmdb.h>

#include <array>
#include <csignal>
#include <functional>

#include "base/files.hpp"
#include "base/owned.hpp"

namespace learner::data::lmdb {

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

// LMDB trusts its file: a page that is damaged, missing or unreadable makes it crash with a signal.
// While a guard lives, such a signal inside `call` becomes the status MDB_CORRUPTED.
class FaultGuard : Immovable {
 public:
  FaultGuard();
  ~FaultGuard();

  // `function` must only call LMDB, because a fault skips its destructors.
  static int call(const std::function<int()>& function);

 private:
  static constexpr std::array kFaults{SIGBUS, SIGFPE, SIGSEGV};
  std::array<struct sigaction, kFaults.size()> before_{};
};

[[noreturn]] void fail_damaged(const Path& file);

}  // namespace learner::data::lmdb
