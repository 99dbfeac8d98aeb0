#include <atomic>
#include <numeric>
#include <set>

#include "caffe/format/blobs.hpp"
#include "data/loader/loader.hpp"
#include "data/sources/database.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"

namespace learner::testing {
namespace {

// Record i is the number i.
class CountingSource : public Source {
 public:
  Index size() const override { return std::ssize(reads); }
  std::uint64_t fingerprint() const override { return 0; }
  void prefetch(Index number) const override { ++prefetches[number]; }
  Record read(Index number) const override {
    if (prefetches[number] == 0) ++unannounced;
    ++reads[number];
    is_stuck.wait(true);
    if (damaged.contains(number)) fail("it is damaged");
    return {nullptr, {static_cast<float>(number)}};
  }
  std::string describe(Index number) const override { return fmt::format("record {}", number); }

  mutable std::array<std::atomic<int>, 120> reads{}, prefetches{};
  mutable std::atomic<int> unannounced = 0;
  std::set<Index> damaged;
  std::atomic<bool> is_stuck = false;
};

struct SmallLoader {
  SmallLoader(std::shared_ptr<const Source> source, const Shard& shard, int threads = 3)
      : loader({{.source = std::move(source),
                 .where = "here",
                 .batch = 2,
                 .order = Order({120}),
                 .fields = {{.values = 1, .offset = 0}}}},
               shard, {memory[0].data(), memory[1].data()}, threads) {}

  std::vector<int> next() {
    const auto* values = reinterpret_cast<const float*>(loader.take(60).value().buffer->bytes);
    std::vector<int> records(values, values + 2);
    loader.give_back();
    return records;
  }

  alignas(float) std::array<std::array<std::byte, 64>, 2> memory{};
  Loader loader;
};

TEST_CASE("a rank reads its own records and no others", "[data]") {
  const auto source = std::make_shared<CountingSource>();
  {
    SmallLoader rank(source, {.start = 114, .batch = 2, .round_batches = 3, .rank = 1, .ranks = 3});
    CHECK(rank.next() == std::vector{116, 117});
    CHECK(rank.next() == std::vector{2, 3});
    CHECK(rank.next() == std::vector{8, 9});
  }
  for (Index record = 0; record < source->size(); ++record) {
    if (record % 6 / 2 != 1) CHECK(source->reads[record] + source->prefetches[record] == 0);
  }
}

TEST_CASE("each record is prefetched before it is read", "[data]") {
  const auto source = std::make_shared<CountingSource>();
  SmallLoader rank(source, {.batch = 2}, 1);
  rank.next();
  CHECK(source->prefetches[60] == 1);
  for (int batch = 1; batch < 60; ++batch) rank.next();
  CHECK(source->unannounced == 0);
}

TEST_CASE("the ranks' shards of a test pass are exactly its batches", "[data]") {
  const int ranks = GENERATE(1, 2, 3, 7);
  std::vector<Index> starts;
  for (int rank = 0; rank < ranks; ++rank) {
    const Shard shard{.start = 10, .batch = 4, .round_batches = 5, .rank = rank, .ranks = ranks};
    for (Index i = 0; i < 2 * shard.own_batches(); ++i) starts.push_back(shard.first_sample(i));
  }
  std::ranges::sort(starts);
  CHECK(starts == std::vector<Index>{10, 14, 18, 22, 26, 30, 34, 38, 42, 46});
}

TEST_CASE("a damaged record is skipped in the same way on any number of ranks", "[data]") {
  const auto source = std::make_shared<CountingSource>();
  source->damaged = {3, 4};
  SmallLoader alone(source, {.batch = 2, .most_damaged = 0.02F});
  SmallLoader second(
      source, {.batch = 2, .round_batches = 2, .rank = 1, .ranks = 2, .most_damaged = 0.02F}, 1);
  CHECK(alone.next() == std::vector{0, 1});
  const std::vector<int> mended = alone.next();
  CHECK(mended[0] == 2);
  CHECK_FALSE(source->damaged.contains(mended[1]));
  CHECK(alone.loader.record_at(0, 2, 1) == mended[1]);
  CHECK(second.next() == mended);
  CHECK(alone.next()[1] == 5);
}

TEST_CASE("too many damaged records fail the first batch with one, and no earlier one", "[data]") {
  const auto source = std::make_shared<CountingSource>();
  source->damaged = {3, 4};
  SmallLoader rank(source, {.batch = 2});
  CHECK(rank.next() == std::vector{0, 1});
  CHECK_THROWS_WITH(
      rank.next(),
      Catch::StartsWith("here: record 3: it is damaged. Of 120 records that were tried, 2 "));
}

TEST_CASE("a sample whose target is damaged is skipped together with it", "[data]") {
  const auto images = std::make_shared<CountingSource>();
  const auto targets = std::make_shared<CountingSource>();
  targets->damaged = {1};
  const auto feed = [](std::shared_ptr<const Source> source, std::size_t offset) {
    return Feed{std::move(source), "here", 2, Order({120}), {}, {{.values = 1, .offset = offset}}};
  };
  std::array<float, 4> batch{};
  Loader loader({feed(images, 0), feed(targets, 2 * sizeof(float))}, {.batch = 2},
                {reinterpret_cast<std::byte*>(batch.data())}, 2);
  REQUIRE(loader.take(60).has_value());
  CHECK(batch[1] != 1);
  CHECK(batch == std::array<float, 4>{0, batch[1], 0, batch[1]});
}

TEST_CASE("waiting for a batch has a deadline", "[data]") {
  const auto source = std::make_shared<CountingSource>();
  source->is_stuck = true;
  SmallLoader rank(source, {.batch = 2});
  CHECK_FALSE(rank.loader.take(0.1).has_value());
  source->is_stuck = false;
  source->is_stuck.notify_all();
  CHECK(rank.next() == std::vector{0, 1});
}

TEST_CASE("the mean is taken at the source pixel, under every crop and mirror", "[data]") {
  const Scratch scratch;
  const Shape shape{2, 4, 5};
  write_database(scratch / "db", 1, shape);
  const std::string bytes = Database(scratch / "db").stored(0).datum.data();
  // With this mean, each value of the top is twice its source pixel's position.
  Blob mean{.shape = shape, .values = {}};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    mean.values.push_back(static_cast<float>(static_cast<unsigned char>(bytes[i])) -
                          static_cast<float>(i));
  }
  write_mean(scratch / "mean", mean);
  const NetSpec net = select_layers(
      read_net(scratch.write(
          "net",
          "layer { type: 'Data' top: 'x' data_param { source: 'db' batch_size: 200 } "
          "transform_param { crop_size: 3 mirror: true scale: 2 mean_file: 'mean' } }")),
      caffe::TRAIN, {});
  TestDevice device(world(), 0);
  const Model model({net}, source_opener(), device.target(), {});
  Replica replica(world(), device, model, 1);
  const std::vector<double> top = Evaluator(replica, 0, {1}, 0).run().outputs.at(0).values;

  std::set<std::pair<double, double>> windows;
  for (auto sample = top.begin(); sample != top.end(); sample += 18) {
    const double step = sample[1] - sample[0];
    windows.emplace(sample[0], step);
    CHECK(std::abs(step) == 2);
    for (int i = 0; i < 18; ++i) {
      const int rows_on = i / 9 * 4 + i % 9 / 3;
      CHECK(sample[i] == sample[0] + 10 * rows_on + step * (i % 3));
    }
  }
  CHECK(windows.size() == 2 * 3 * 2);
}

}  // namespace
}  // namespace learner::testing
