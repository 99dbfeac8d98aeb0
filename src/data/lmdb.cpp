#include "data/lmdb.hpp"

#include <lmdb.h>
#include <unistd.h>

#include "base/error.hpp"

namespace learner {
namespace {

namespace fs = std::filesystem;

using Environment = Owned<MDB_env*, mdb_env_close>;
using Transaction = Owned<MDB_txn*, mdb_txn_abort>;

constexpr std::size_t kFlushBytes = std::size_t{32} << 20;

void check(int status, const Path& path) {
  if (status != MDB_SUCCESS) fail("database {}: {}", path.string(), mdb_strerror(status));
}

// LMDB would abort if this returned.
void on_damage(MDB_env* environment, const char* /*assertion*/) {
  const char* path = "";
  mdb_env_get_path(environment, &path);
  fail("{} is damaged; copy or convert it again", path);
}

Environment open_environment(const Path& path, unsigned flags) {
  MDB_env* handle = nullptr;
  check(mdb_env_create(&handle), path);
  Environment environment(handle);
  check(mdb_env_set_assert(handle, on_damage), path);
  // Zero would take the size that the writer reserved, which can be a terabyte; LMDB raises a
  // small one to the size in use.
  check(mdb_env_set_mapsize(handle, std::size_t{1} << 20), path);
  check(mdb_env_open(handle, path.c_str(), flags | MDB_NOLOCK, 0664), path);
  return environment;
}

Transaction begin(MDB_env* environment, unsigned flags, MDB_dbi& table, const Path& path) {
  MDB_txn* handle = nullptr;
  check(mdb_txn_begin(environment, nullptr, flags, &handle), path);
  Transaction transaction(handle);
  check(mdb_dbi_open(handle, nullptr, 0, &table), path);
  return transaction;
}

std::size_t bytes_in_use(MDB_env* environment) {
  MDB_envinfo info;
  MDB_stat statistics;
  mdb_env_info(environment, &info);
  mdb_env_stat(environment, &statistics);
  return (info.me_last_pgno + 1) * statistics.ms_psize;
}

Path data_file(const Path& path) {
  std::error_code error;
  if (!fs::exists(path, error)) fail("the database {} does not exist", path.string());
  if (!fs::is_directory(path, error)) return path;
  if (fs::exists(path / "data.mdb", error)) return path / "data.mdb";
  if (fs::exists(path / "CURRENT", error)) {
    fail("{} is a LevelDB, which is not supported; convert the data to an LMDB", path.string());
  }
  fail("{} is not an LMDB: it has no data.mdb", path.string());
}

std::string_view view_of(const MDB_val& value) {
  return {static_cast<const char*>(value.mv_data), value.mv_size};
}

}  // namespace

struct DatabaseReader::Handles {
  Environment environment;
  Transaction transaction;
};

DatabaseReader::DatabaseReader(const Path& path) : handles_(std::make_unique<Handles>()) {
  const Path file = data_file(path);
  std::error_code error;
  const std::size_t file_bytes = fs::file_size(file, error);
  if (error || file_bytes == 0) fail("{} is empty or unreadable", file.string());
  handles_->environment = open_environment(file, MDB_RDONLY | MDB_NOSUBDIR | MDB_NOTLS);
  // Reading a mapped page beyond the end of the file would kill the process.
  if (const std::size_t needed = bytes_in_use(handles_->environment.get()); file_bytes < needed) {
    fail("{} is cut short: it has {} of its {} bytes; copy or convert it again", file.string(),
         file_bytes, needed);
  }
  MDB_dbi table = 0;
  handles_->transaction = begin(handles_->environment.get(), MDB_RDONLY, table, path);
  MDB_cursor* handle = nullptr;
  check(mdb_cursor_open(handles_->transaction.get(), table, &handle), path);
  const Owned<MDB_cursor*, mdb_cursor_close> cursor(handle);
  MDB_val key;
  MDB_val value;
  int status = MDB_SUCCESS;
  while ((status = mdb_cursor_get(handle, &key, &value, MDB_NEXT)) == MDB_SUCCESS) {
    records_.push_back({view_of(key), view_of(value)});
  }
  if (status != MDB_NOTFOUND) check(status, path);
  if (records_.empty()) fail("the database {} has no records", path.string());
}

DatabaseReader::~DatabaseReader() = default;

struct DatabaseWriter::Handles {
  Environment environment;
};

DatabaseWriter::DatabaseWriter(const Path& path)
    : path_(path.has_filename() ? path : path.parent_path()),
      temporary_(fmt::format("{}.partial-{}", path_.string(), getpid())),
      handles_(std::make_unique<Handles>()) {
  std::error_code error;
  if (fs::exists(path_, error)) {
    fail("{} already exists; remove it or choose another name", path_.string());
  }
  prepare_to_write(temporary_ / "data.mdb");
  handles_->environment = open_environment(temporary_, MDB_NOSYNC);
}

DatabaseWriter::~DatabaseWriter() {
  handles_.reset();
  std::error_code ignored;
  fs::remove_all(temporary_, ignored);
}

void DatabaseWriter::add(std::string key, std::string value) {
  key.resize(
      std::min<std::size_t>(key.size(), mdb_env_get_maxkeysize(handles_->environment.get())));
  // Rounding to whole pages takes less than this again, and the flush allows for it.
  pending_bytes_ += key.size() + value.size() + 64;
  pending_.emplace_back(std::move(key), std::move(value));
  if (pending_bytes_ >= kFlushBytes) flush();
}

void DatabaseWriter::flush() {
  MDB_env* environment = handles_->environment.get();
  const std::size_t room = round_up(bytes_in_use(environment) + 4 * pending_bytes_, kFlushBytes);
  check(mdb_env_set_mapsize(environment, room + kFlushBytes), path_);
  MDB_dbi table = 0;
  Transaction transaction = begin(environment, 0, table, path_);
  for (auto& [key, value] : pending_) {
    MDB_val key_bytes{key.size(), key.data()};
    MDB_val value_bytes{value.size(), value.data()};
    check(mdb_put(transaction.get(), table, &key_bytes, &value_bytes, MDB_APPEND), path_);
  }
  check(mdb_txn_commit(transaction.release()), path_);
  pending_.clear();
  pending_bytes_ = 0;
}

void DatabaseWriter::finish() {
  flush();
  check(mdb_env_sync(handles_->environment.get(), 1), path_);
  handles_.reset();
  rename_durably(temporary_, path_);
}

}  // namespace learner
