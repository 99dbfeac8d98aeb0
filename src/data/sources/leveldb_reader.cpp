#include <leveldb/db.h>
#include <leveldb/env.h>

#include <atomic>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "data/sources/database_reader.hpp"
#include "data/sources/source.hpp"

// Every build of LevelDB exports it, but only some install its header.
namespace leveldb {
Env* NewMemEnv(Env* base_env);  // NOLINT(readability-identifier-naming)
}

namespace learner::data {
namespace {

using leveldb::Status;

// LevelDB locks its folder, and rewrites some files, even to read. Here it does that in memory,
// which lets all ranks open one database, and leaves the user's files as they are.
class ReadOnlyFolder : public leveldb::EnvWrapper {
 public:
  ReadOnlyFolder() : EnvWrapper(Env::Default()), memory_(leveldb::NewMemEnv(target())) {}

  Status NewSequentialFile(const std::string& name, leveldb::SequentialFile** file) override {
    return holder_of(name).NewSequentialFile(name, file);
  }
  Status NewRandomAccessFile(const std::string& name, leveldb::RandomAccessFile** file) override {
    return holder_of(name).NewRandomAccessFile(name, file);
  }
  Status GetFileSize(const std::string& name, std::uint64_t* size) override {
    return holder_of(name).GetFileSize(name, size);
  }
  bool FileExists(const std::string& name) override { return holder_of(name).FileExists(name); }

  Status NewWritableFile(const std::string& name, leveldb::WritableFile** file) override {
    *file = nullptr;
    return compacts_ ? Status::NotSupported(name) : memory_->NewWritableFile(name, file);
  }
  Status NewAppendableFile(const std::string& name, leveldb::WritableFile** /*file*/) override {
    return Status::NotSupported(name);
  }
  Status RenameFile(const std::string& from, const std::string& to) override {
    return memory_->RenameFile(from, to);
  }
  Status RemoveFile(const std::string& name) override { return memory_->RemoveFile(name); }
  Status CreateDir(const std::string& /*name*/) override { return Status::OK(); }
  Status RemoveDir(const std::string& /*name*/) override { return Status::OK(); }
  Status LockFile(const std::string& name, leveldb::FileLock** lock) override {
    return memory_->LockFile(name, lock);
  }
  Status UnlockFile(leveldb::FileLock* lock) override { return memory_->UnlockFile(lock); }
  Status NewLogger(const std::string& name, leveldb::Logger** logger) override {
    return memory_->NewLogger(name, logger);
  }

  // Compaction would copy the database into memory. Once it fails to write, it is not tried again.
  void Schedule(void (*compact)(void*), void* database) override {
    compacts_ = true;
    target()->Schedule(compact, database);
  }

 private:
  Env& holder_of(const std::string& name) const {
    return memory_->FileExists(name) ? *memory_ : *target();
  }

  const std::unique_ptr<Env> memory_;
  std::atomic<bool> compacts_ = false;
};

class LevelDbReader : public DatabaseReader {
 public:
  LevelDbReader(const Path& folder, const JobFiles& job) : mark_(folder / kLevelDbMark) {
    leveldb::Options options;
    options.env = &folder_;
    options.paranoid_checks = true;
    leveldb::DB* opened = nullptr;
    check_whole(leveldb::DB::Open(options, folder, &opened));
    database_.reset(opened);
    reading_.verify_checksums = true;
    keys_ = job.once([&] { return list_keys(); });
    for (std::size_t start = 0; start < keys_.size(); start += kLengthBytes + key_at(start).size())
      starts_.push_back(start);
    if (starts_.empty()) fail("the database {} has no records", folder.string());
  }

  const Path& file() const override { return mark_; }
  Index size() const override { return std::ssize(starts_); }
  std::string key(Index number) const override { return key_at(starts_[number]); }

  std::string value(Index number) const override {
    std::string bytes;
    const Status status = database_->Get(reading_, key(number), &bytes);
    if (!status.ok()) fail("it cannot be read: {}", printable(status.ToString()));
    return bytes;
  }

  std::uint64_t fingerprint() const override {
    constexpr Index kSampledRecords = 64;
    std::uint64_t sum = 0;
    for (const Index number : spread_sample(size(), kSampledRecords)) {
      std::string bytes;  // It stays empty if this host's copy lacks the key.
      database_->Get(reading_, key(number), &bytes);
      sum = checksum(bytes, sum);
    }
    return sum;
  }

 private:
  using Length = std::uint32_t;
  static constexpr std::size_t kLengthBytes = sizeof(Length);

  void check_whole(const Status& status) const {
    if (status.ok()) return;
    fail("{} is damaged or cannot be read ({}); copy or convert it again",
         mark_.parent_path().string(), printable(status.ToString()));
  }

  std::string list_keys() const {
    std::string keys;
    const std::unique_ptr<leveldb::Iterator> cursor(database_->NewIterator(reading_));
    for (cursor->SeekToFirst(); cursor->Valid(); cursor->Next()) {
      const auto length = static_cast<Length>(cursor->key().size());
      keys.append(reinterpret_cast<const char*>(&length), kLengthBytes);
      keys.append(cursor->key().data(), length);
      note_progress();
    }
    check_whole(cursor->status());
    return keys;
  }

  std::string key_at(std::size_t start) const {
    Length length = 0;
    std::memcpy(&length, &keys_[start], kLengthBytes);
    return keys_.substr(start + kLengthBytes, length);
  }

  const Path mark_;
  ReadOnlyFolder folder_;
  std::unique_ptr<leveldb::DB> database_;
  leveldb::ReadOptions reading_;
  std::string keys_;  // Each follows its length.
  std::vector<std::size_t> starts_;
};

}  // namespace

std::unique_ptr<const DatabaseReader> open_leveldb(const Path& folder, const JobFiles& job) {
  return std::make_unique<LevelDbReader>(folder, job);
}

}  // namespace learner::data
