#include <sys/mman.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "data/sources/database_reader.hpp"
#include "data/sources/lmdb.hpp"
#include "data/sources/source.hpp"

namespace learner::data {
namespace {

namespace fs = std::filesystem;
using Entry = LmdbReader::Entry;

Path data_file(const Path& path) {
  std::error_code error;
  if (!fs::exists(path, error)) fail("the database {} does not exist", path.string());
  if (!fs::is_directory(path, error)) return path;
  if (fs::exists(path / "data.mdb", error)) return path / "data.mdb";
  fail("{} is not an LMDB or a LevelDB: it has no data.mdb and no CURRENT", path.string());
}

// Where the file that is mapped at `inside` begins. LMDB has no call for that.
char* start_of_map(void* inside) {
  const auto address = reinterpret_cast<std::uintptr_t>(inside);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end;
    if (begin <= address && address < end) return static_cast<char*>(inside) - (address - begin);
  }
  fail("reading a database needs /proc/self/maps; mount /proc");
}

// Walks the pages of keys. Large values lie on other pages, which it does not touch.
std::vector<Entry> walk_keys(const lmdb::Environment& environment, const Path& file,
                             std::size_t used) {
  constexpr std::size_t kRecordsBetweenReleases = 4096;
  const MDB_stat statistics = environment.statistics();
  if (statistics.ms_entries > used / 8) lmdb::fail_damaged(file);
  MDB_dbi table = 0;
  const lmdb::Transaction transaction = environment.begin(MDB_RDONLY, table);
  MDB_cursor* handle = nullptr;
  environment.check(mdb_cursor_open(transaction.get(), table, &handle));
  const Owned<MDB_cursor*, mdb_cursor_close> cursor(handle);

  std::vector<Entry> index;
  index.reserve(statistics.ms_entries);
  char* map = nullptr;
  const auto offset_of = [&](const MDB_val& bytes) {
    const auto offset = static_cast<std::size_t>(static_cast<char*>(bytes.mv_data) - map);
    if (offset > used || bytes.mv_size > used - offset) lmdb::fail_damaged(file);
    return offset;
  };
  while (true) {
    note_progress();
    MDB_val key;
    MDB_val value;
    const int status =
        lmdb::FaultGuard::call([&] { return mdb_cursor_get(handle, &key, &value, MDB_NEXT); });
    // Where LMDB's assertions are compiled out, a damaged page yields records endlessly.
    const bool has_all = index.size() == statistics.ms_entries;
    if (has_all != (status == MDB_NOTFOUND)) lmdb::fail_damaged(file);
    if (has_all) return index;
    environment.check(status);
    if (map == nullptr) {
      map = start_of_map(key.mv_data);
      // Reading ahead around each page of keys would read a good part of the values.
      if (statistics.ms_overflow_pages > statistics.ms_leaf_pages) madvise(map, used, MADV_RANDOM);
    }
    index.push_back({offset_of(key), offset_of(value), static_cast<std::uint32_t>(key.mv_size),
                     static_cast<std::uint32_t>(value.mv_size)});
    if (index.size() % kRecordsBetweenReleases == 0) madvise(map, used, MADV_DONTNEED);
  }
}

std::vector<Entry> make_index(const Path& file, std::size_t file_bytes) {
  if (file_bytes == 0) fail("{} is empty; copy or convert it again", file.string());
  const lmdb::FaultGuard guard;
  const lmdb::Environment environment(file, MDB_RDONLY | MDB_NOTLS, file);
  const std::size_t used = environment.bytes_in_use();
  if (environment.statistics().ms_entries == 0)
    fail("the database {} has no records", file.string());
  try {
    return walk_keys(environment, file, std::min(used, file_bytes));
  } catch (const Error&) {
    // A complete file may be shorter too, by pages that were freed before they were written.
    if (file_bytes >= used) throw;
    fail("{} is truncated: it has {} of its {} bytes; copy or convert it again", file.string(),
         file_bytes, used);
  }
}

}  // namespace

std::unique_ptr<const DatabaseReader> open_database(const Path& path, const JobFiles& job) {
  std::error_code error;
  const auto has = [&](const char* name) { return std::filesystem::exists(path / name, error); };
  if (has(kLevelDbMark) && !has("data.mdb")) return open_leveldb(path, job);
  return std::make_unique<LmdbReader>(path, job);
}

LmdbReader::LmdbReader(const Path& path, const JobFiles& job)
    : path_(data_file(path)), file_(path_) {
  file_.expect_random_reads();
  const std::string offer = job.once([&] {
    index_ = make_index(path_, file_.size());
    const std::uint64_t stamp = layout_stamp();
    return std::string(reinterpret_cast<const char*>(&stamp), sizeof(stamp))
        .append(reinterpret_cast<const char*>(index_.data()), index_.size() * sizeof(Entry));
  });
  if (index_.empty() && !adopt(offer)) index_ = make_index(path_, file_.size());
}

bool LmdbReader::adopt(std::string_view offer) {
  std::uint64_t stamp = 0;
  offer.remove_prefix(offer.copy(reinterpret_cast<char*>(&stamp), sizeof(stamp)));
  index_.resize(offer.size() / sizeof(Entry));
  std::memcpy(index_.data(), offer.data(), offer.size());
  try {
    return layout_stamp() == stamp;
  } catch (const Error&) {
    return false;  // This file is shorter.
  }
}

// The first pages say where the tree's root is, and how often the file has been changed.
std::uint64_t LmdbReader::layout_stamp() const {
  constexpr std::size_t kHeadBytes = std::size_t{64} << 10;
  return checksum(file_.read(0, std::min(kHeadBytes, file_.size())), fingerprint() + file_.size());
}

std::uint64_t LmdbReader::fingerprint() const {
  constexpr Index kSampledRecords = 256;
  constexpr std::uint32_t kTailBytes = 512;  // A Datum's label comes after its pixels.
  std::uint64_t sum = 0;
  for (const Entry& entry : index_) sum = checksum({}, sum + entry.value_bytes);
  const std::vector<Index> sampled = spread_sample(size(), kSampledRecords);
  const auto tail_of = [&](Index number) {
    const Entry& entry = index_[number];
    const std::size_t bytes = std::min(kTailBytes, entry.value_bytes);
    return std::pair(entry.value_offset + entry.value_bytes - bytes, bytes);
  };
  for (const Index number : sampled) {
    file_.prefetch(index_[number].key_offset, index_[number].key_bytes);
    file_.prefetch(tail_of(number).first, tail_of(number).second);
  }
  for (const Index number : sampled) {
    sum = checksum(key(number) + file_.read(tail_of(number).first, tail_of(number).second), sum);
  }
  return sum;
}

std::string LmdbReader::key(Index number) const {
  return file_.read(index_[number].key_offset, index_[number].key_bytes);
}

std::string LmdbReader::value(Index number) const {
  return file_.read(index_[number].value_offset, index_[number].value_bytes);
}

void LmdbReader::prefetch(Index number) const {
  file_.prefetch(index_[number].value_offset, index_[number].value_bytes);
}

}  // namespace learner::data
