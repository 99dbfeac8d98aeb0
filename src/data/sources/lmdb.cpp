#include "data/sources/lmdb.hpp"

#include <cerrno>
#include <csetjmp>

#include "base/error.hpp"

namespace learner::data::lmdb {
namespace {

// LMDB would abort if this returned.
void on_damage(MDB_env* environment, const char* /*assertion*/) {
  const char* path = "";
  mdb_env_get_path(environment, &path);
  fail_damaged(path);
}

thread_local sigjmp_buf* call_start = nullptr;

// Outside a call, the fault repeats and ends the process as usual.
void on_fault(int number) {
  if (call_start != nullptr) siglongjmp(*call_start, 1);
  std::signal(number, SIG_DFL);
}

}  // namespace

FaultGuard::FaultGuard() {
  struct sigaction action {};
  action.sa_handler = on_fault;
  action.sa_flags = SA_NODEFER;
  for (std::size_t i = 0; i < kFaults.size(); ++i) sigaction(kFaults[i], &action, &before_[i]);
}

FaultGuard::~FaultGuard() {
  call_start = nullptr;
  for (std::size_t i = 0; i < kFaults.size(); ++i) sigaction(kFaults[i], &before_[i], nullptr);
}

int FaultGuard::call(const std::function<int()>& function) {
  sigjmp_buf start;
  int status = MDB_CORRUPTED;
  call_start = &start;
  if (sigsetjmp(start, 0) == 0) status = function();
  call_start = nullptr;
  return status;
}

Environment::Environment(const Path& file, unsigned flags, Path name) : name_(std::move(name)) {
  MDB_env* handle = nullptr;
  check(mdb_env_create(&handle));
  handle_.reset(handle);
  check(mdb_env_set_assert(handle, on_damage));
  // Zero would take the size that the writer reserved, which can be a terabyte; LMDB raises a
  // small one to the size in use.
  check(mdb_env_set_mapsize(handle, std::size_t{1} << 20));
  check(FaultGuard::call(
      [&] { return mdb_env_open(handle, file.c_str(), flags | MDB_NOLOCK | MDB_NOSUBDIR, 0664); }));
  // Later calls read the same two first pages, wherever the file says that they are.
  MDB_envinfo info;
  check(FaultGuard::call([&] { return mdb_env_info(handle, &info); }));
}

MDB_stat Environment::statistics() const {
  MDB_stat statistics;
  mdb_env_stat(get(), &statistics);
  return statistics;
}

std::size_t Environment::bytes_in_use() const {
  MDB_envinfo info;
  mdb_env_info(get(), &info);
  return (info.me_last_pgno + 1) * statistics().ms_psize;
}

Transaction Environment::begin(unsigned flags, MDB_dbi& table) const {
  MDB_txn* handle = nullptr;
  check(mdb_txn_begin(get(), nullptr, flags, &handle));
  Transaction transaction(handle);
  check(mdb_dbi_open(handle, nullptr, 0, &table));
  return transaction;
}

void Environment::check(int status) const {
  if (status == MDB_SUCCESS) return;
  if (status == MDB_CORRUPTED || status == MDB_CURSOR_FULL || status == MDB_PAGE_NOTFOUND)
    fail_damaged(name_);
  if (status == MDB_INVALID) {
    fail("{} is not an LMDB, or is truncated; copy or convert it again", name_.string());
  }
  // LMDB reports a write that stops half way as EIO.
  if (status == ENOSPC || status == EDQUOT || status == EFBIG || status == EIO) {
    fail(
        "cannot write {}: {}. The disk may be full; free some space, or make the database smaller "
        "with --encoded or a smaller size",
        name_.string(), mdb_strerror(status));
  }
  fail("database {}: {}", name_.string(), mdb_strerror(status));
}

void fail_damaged(const Path& file) {
  fail("{} is damaged; copy or convert it again", file.string());
}

}  // namespace learner::data::lmdb
