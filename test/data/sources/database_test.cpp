#include "data/sources/database.hpp"
#include "data/sources/database_reader.hpp"
#include "data/sources/database_writer.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

// Opens `other` as a rank does whose rank 0 has `roots`.
LmdbReader open_beside(const Path& roots, const Path& other) {
  std::string offer;
  const LmdbReader root(roots,
                        JobFiles([&](const JobFiles::Look& look) { return offer = look(); }));
  return LmdbReader(other, JobFiles([&](const JobFiles::Look&) { return offer; }));
}

std::string value_of(Index number, Index bytes) {
  return std::string(bytes + number, static_cast<char>('a' + number % 26));
}

void write_values(const Path& path, Index records, Index bytes) {
  DatabaseWriter writer(path);
  for (Index i = 0; i < records; ++i) writer.add(fmt::format("{:08}", i), value_of(i, bytes));
  writer.finish();
}

TEST_CASE("a rank takes rank 0's index for a copy, and makes its own for another file", "[data]") {
  const Scratch scratch;
  write_values(scratch / "root", 300, 5000);
  const auto [records, bytes] = GENERATE(table<Index, Index>({{300, 5000}, {300, 5001}, {40, 10}}));
  write_values(scratch / "other", records, bytes);
  const LmdbReader other = open_beside(scratch / "root", scratch / "other");
  REQUIRE(other.size() == records);
  for (Index i = 0; i < records; ++i) REQUIRE(other.value(i) == value_of(i, bytes));
  CHECK((other.fingerprint() == LmdbReader(scratch / "root").fingerprint()) == (bytes == 5000));
}

TEST_CASE("a rank that takes the index does not walk the keys itself", "[data]") {
  const Scratch scratch;
  write_values(scratch / "root", 3000, 5000);
  // Only a walk reads the headers of the pages of keys.
  std::string file = read_file(scratch / "root/data.mdb");
  const std::size_t page = file.rfind("00002999") / 4096 * 4096;
  file.replace(page, 16, std::string(16, '\0'));
  scratch.write("copy.mdb", file);
  CHECK_THROWS_WITH(LmdbReader(scratch / "copy.mdb"), Catch::Contains("is damaged"));
  CHECK(open_beside(scratch / "root", scratch / "copy.mdb").value(2999) == value_of(2999, 5000));
}

TEST_CASE("a database grows past any first size, also with one huge record", "[data]") {
  const Scratch scratch;
  write_values(scratch / "db", 2, 70 << 20);
  CHECK((LmdbReader(scratch / "db").value(1) == value_of(1, 70 << 20)));
}

TEST_CASE("only a database whose classes follow each other counts as sorted", "[data]") {
  const auto is_sorted = [](const auto& label_of) {
    const Scratch scratch;
    DatabaseWriter writer(scratch / "db");
    for (int i = 0; i < 1000; ++i) {
      caffe::Datum datum;
      datum.set_label(label_of(i));
      writer.add(fmt::format("{:08}", i), datum.SerializeAsString());
    }
    writer.finish();
    return is_sorted_by_class(Database(scratch / "db"));
  };
  CHECK(is_sorted([](int i) { return i / 500; }));
  CHECK(is_sorted([](int i) { return i / 2; }));
  CHECK(is_sorted([](int i) { return i / 950; }));
  CHECK(is_sorted([](int i) { return i / 100 * 7 % 10; }));
  CHECK_FALSE(is_sorted([](int i) { return i % 2; }));
  CHECK_FALSE(is_sorted([](int /*i*/) { return 0; }));
  CHECK_FALSE(is_sorted([](int i) { return Random(1).below(i, 2); }));
  CHECK_FALSE(is_sorted([](int i) { return Random(1).below(i, 20) == 0 ? 1 : 0; }));
}

}  // namespace
}  // namespace learner::testing
