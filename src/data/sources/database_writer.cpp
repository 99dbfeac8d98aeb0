#include "data/sources/database_writer.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <leveldb/db.h>
#include <leveldb/write_batch.h>
#include <sys/file.h>
#include <unistd.h>

#include <utility>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/outputs.hpp"
#include "base/process.hpp"
#include "data/sources/lmdb.hpp"

namespace learner::data {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kTransactionBytes = std::size_t{16} << 20;
// Without a data.mdb, no reader mistakes the folder for a database.
constexpr const char* kUnfinishedFile = "data.unfinished";
constexpr const char* kClaimFile = "claim";

bool lock(const Descriptor& claim) {
  return claim.is_open() && flock(claim.number(), LOCK_EX | LOCK_NB) == 0;
}

// The leftovers of a killed conversion can take up most of the disk.
void remove_abandoned(const Path& prefix) {
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(fs::absolute(prefix).parent_path(), error)) {
    if (!entry.path().filename().string().starts_with(prefix.filename().string())) continue;
    if (lock(Descriptor(entry.path() / kClaimFile, O_RDWR))) fs::remove_all(entry.path(), error);
  }
}

Path without_slash(const Path& path) { return path.has_filename() ? path : path.parent_path(); }

void check_written(const leveldb::Status& status, const Path& path) {
  if (!status.ok()) fail("cannot write {}: {}", path.string(), status.ToString());
}

void check_is_database(const Path& path) {
  std::error_code error;
  if (fs::exists(path / "data.mdb", error)) return;
  if (fs::is_directory(path, error) && fs::is_empty(path, error)) return;
  fail("{} exists and is not a database, so --overwrite does not replace it; choose another name",
       path.string());
}

}  // namespace

struct DatabaseWriter::Handles {
  lmdb::Environment environment;
  lmdb::Transaction transaction = nullptr;
  MDB_dbi table = 0;
};

DatabaseWriter::DatabaseWriter(const Path& path, bool overwrites) : path_(without_slash(path)) {
  claim_room(overwrites);
  try {
    handles_ = std::make_unique<Handles>(Handles{{aside_ / kUnfinishedFile, MDB_NOSYNC, path_}});
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove_all(aside_, ignored);
    throw;
  }
}

DatabaseWriter::DatabaseWriter(const Path& path, LevelDb /*tag*/) : path_(without_slash(path)) {
  claim_room(false);
  leveldb::Options options;
  options.create_if_missing = true;
  leveldb::DB* opened = nullptr;
  check_written(leveldb::DB::Open(options, aside_, &opened), path_);
  leveldb_.reset(opened);
}

void DatabaseWriter::claim_room(bool overwrites) {
  if (path_.empty()) fail("the database has no name");
  check_replaceable(path_, overwrites);
  std::error_code error;
  replaces_ = fs::exists(fs::symlink_status(path_, error));
  // A folder that exists may be a link or a mount point, and renaming works only within one disk.
  const std::string prefix = (replaces_ ? path_ / "new" : path_).string() + ".partial-";
  remove_abandoned(prefix);
  if (replaces_) check_is_database(path_);
  aside_ = prefix + std::to_string(getpid());
  prepare_folder_of(aside_ / kClaimFile);
  claim_ = std::make_unique<Descriptor>(aside_ / kClaimFile, O_RDWR | O_CREAT);
  lock(*claim_);  // Without locks, no folder is ever treated as abandoned either.
}

DatabaseWriter::~DatabaseWriter() {
  leveldb_.reset();
  handles_.reset();
  claim_.reset();
  std::error_code ignored;
  if (!is_only_copy_) fs::remove_all(aside_, ignored);
}

void DatabaseWriter::add(std::string_view key, std::string_view value) {
  if (leveldb_)
    return check_written(leveldb_->Put({}, {key.data(), key.size()}, {value.data(), value.size()}),
                         path_);
  const lmdb::Environment& environment = handles_->environment;
  key = key.substr(0, mdb_env_get_maxkeysize(environment.get()));
  const std::size_t bytes = key.size() + value.size() + 64;
  if (pending_bytes_ + bytes > kTransactionBytes) commit();
  if (!handles_->transaction) {
    // The map can grow only between transactions. Rounding to pages at most doubles a record.
    const std::size_t room = environment.bytes_in_use() + 4 * std::max(bytes, kTransactionBytes);
    environment.check(mdb_env_set_mapsize(environment.get(), round_up(room, kTransactionBytes)));
    handles_->transaction = environment.begin(0, handles_->table);
  }
  MDB_val key_bytes{key.size(), const_cast<char*>(key.data())};
  MDB_val value_bytes{value.size(), const_cast<char*>(value.data())};
  environment.check(
      mdb_put(handles_->transaction.get(), handles_->table, &key_bytes, &value_bytes, MDB_APPEND));
  pending_bytes_ += bytes;
}

void DatabaseWriter::commit() {
  check_interrupt();
  if (!handles_->transaction) return;
  const lmdb::Environment& environment = handles_->environment;
  environment.check(mdb_txn_commit(handles_->transaction.release()));
  pending_bytes_ = 0;
  // The disk works while the next images are decoded, and little is left for `finish`.
  int file = -1;
  mdb_env_get_fd(environment.get(), &file);
  sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void DatabaseWriter::describe(wire::DatabaseInfo info, const ClassNames& classes) {
  if (!classes.names().empty()) info.set_classes_checksum(checksum(classes.text()));
  write_output(aside_ / kInfoFile, info_text(info));
  if (!classes.names().empty()) write_output(aside_ / kLabelsFile, classes.text());
  trailer_ = trailer_bytes(info, classes);
}

void DatabaseWriter::list_skipped(const std::vector<std::string>& lines) {
  if (!lines.empty())
    write_output(aside_ / kSkippedFile, fmt::format("{}\n", fmt::join(lines, "\n")));
}

void DatabaseWriter::sync() {
  if (leveldb_) {
    leveldb::WriteOptions synced;
    synced.sync = true;
    leveldb::WriteBatch nothing;
    check_written(leveldb_->Write(synced, &nothing), path_);
  }
  if (!handles_) return;
  commit();
  // The file may end before pages that were freed without being written.
  const Path file = aside_ / kUnfinishedFile;
  const std::size_t missing =
      std::max(handles_->environment.bytes_in_use(), fs::file_size(file)) - fs::file_size(file);
  append_to_output(file, std::string(missing, '\0') + trailer_);
  handles_->environment.check(mdb_env_sync(handles_->environment.get(), 1));
  handles_.reset();
}

void DatabaseWriter::finish() {
  sync();
  if (replaces_) return replace_old();
  claim_.reset();
  std::error_code ignored;
  fs::remove(aside_ / kClaimFile, ignored);
  if (!std::exchange(leveldb_, nullptr))
    rename_durably(aside_ / kUnfinishedFile, aside_ / "data.mdb");
  rename_durably(aside_, path_);
}

// The old records are removed first and the new ones are added last, so that neither is ever paired
// with the other's labels.
void DatabaseWriter::replace_old() {
  std::error_code error;
  is_only_copy_ = true;
  // They may be the user's own work.
  const Path labels = path_ / kLabelsFile;
  const auto text_of = [&](const Path& file) {
    return fs::exists(file, error) ? read_file(file) : "";
  };
  if (text_of(labels) != text_of(aside_ / kLabelsFile)) {
    const std::string old = labels.string() + ".old";
    fs::rename(labels, fs::exists(old, error) ? first_free_name(old) : Path(old), error);
  }
  for (const char* name : {"data.mdb", "lock.mdb", kInfoFile, kLabelsFile, kSkippedFile}) {
    fs::remove(path_ / name, error);
    if (fs::exists(aside_ / name, error)) rename_durably(aside_ / name, path_ / name);
  }
  rename_durably(aside_ / kUnfinishedFile, path_ / "data.mdb");
  is_only_copy_ = false;
}

}  // namespace learner::data
