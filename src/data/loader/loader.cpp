#include "data/loader/loader.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "base/concurrency.hpp"
#include "base/error.hpp"

namespace learner::data {
namespace {

// A part should be large enough to be worth waking a thread.
constexpr Index kValuesPerPart = Index{1} << 19;
// How far prefetching runs ahead of the decoding. The larger of the two limits applies.
constexpr Index kBatchesPrefetched = 2;
constexpr Index kRecordsPrefetched = 64;

}  // namespace

Loader::Loader(std::vector<Feed> feeds, const Shard& shard, const std::vector<std::byte*>& buffers,
               int threads)
    : feeds_(std::move(feeds)), shard_(shard) {
  for (std::byte* buffer : buffers) slots_.push_back({{buffer}});
  for (std::size_t i = 0; i < feeds_.size(); ++i) {
    feeds_[i].index = i;
    for (Slot& slot : slots_) slot.buffer.other_sizes.emplace_back(feeds_[i].batch);
  }
  for (const Feed& feed : feeds_) {
    const Index neighbours = feed.images && feed.images->transform.mixing ? 2 : 1;
    const Index rows = round_up(divide_up(kValuesPerPart, feed.sample_values()), neighbours);
    for (Index begin = 0; begin < feed.batch; begin += rows) {
      parts_.push_back({&feed, begin, std::min(begin + rows, feed.batch)});
    }
  }
  if (shard_.own_batches() == 0) return;
  for (int i = 0; i < std::min<Index>(threads, std::ssize(parts_) * std::ssize(slots_)); ++i) {
    threads_.emplace_back([this] {
      work();
      ++threads_ended_;
    });
  }
}

Loader::~Loader() {
  stop(0);
  for (std::thread& thread : threads_) thread.join();
}

bool Loader::stop(double seconds) {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_room_.notify_all();
  return poll_until(seconds, [&] { return threads_ended_ == threads_.size(); });
}

// A feed whose batch differs from the net's advances in proportion.
Index Loader::sample_number(const Feed& feed, Index first_sample, Index row) const {
  const Index net_batch = shard_.batch;
  return first_sample / net_batch * feed.batch + first_sample % net_batch * feed.batch / net_batch +
         row;
}

Index Loader::record_at(std::size_t feed, Index first_sample, Index row) const {
  const Index sample = damaged_records_.sample_for(sample_number(feeds_[feed], first_sample, row));
  return feeds_[feed].order.records(sample, 1).front();
}

std::optional<Loader::Batch> Loader::take(double seconds) {
  std::unique_lock lock(mutex_);
  CHECK_LT(taken_ - given_back_, std::ssize(slots_));
  Slot& slot = slot_of(taken_);
  // The wait is counted in short intervals, so that time spent suspended hardly counts.
  constexpr std::chrono::duration<double> kInterval(0.25);
  while (!has_batch_.wait_for(lock, kInterval, [&] { return slot.parts_done == parts_.size(); })) {
    seconds -= kInterval.count();
    if (seconds <= 0) return std::nullopt;
  }
  if (slot.failures.error) std::rethrow_exception(slot.failures.error);
  return Batch{&slot.buffer, shard_.first_sample(taken_++),
               std::exchange(slot.failures.damage, {})};
}

void Loader::check_sizes(const Batch& batch) const {
  for (const Feed& feed : feeds_) {
    if (feed.images && feed.images->transform.keeps_any_size() && batch.damage.empty())
      check_one_size(feed, batch);
  }
}

void Loader::check_one_size(const Feed& feed, const Batch& batch) const {
  const auto shape_at = [&](Index row) {
    const std::optional<Image>& image = batch.buffer->other_sizes[feed.index][row];
    return image ? image->shape() : feed.images->first.shape();
  };
  const auto& others = batch.buffer->other_sizes[feed.index];
  if (std::ranges::none_of(others, &std::optional<Image>::has_value)) return;
  const auto record_in = [&](Index row) {
    return feed.source->describe(record_at(feed.index, batch.first_sample, row));
  };
  for (Index row = 1; row < feed.batch; ++row) {
    if (shape_at(row) == shape_at(0)) continue;
    fail(
        "{}: {} has shape {}, but {} in the same batch has {}; convert the images to the same "
        "size, resize them with resize_param, use crop_size with mean_value, or set batch_size: 1",
        feed.where, record_in(row), to_string(shape_at(row)), record_in(0), to_string(shape_at(0)));
  }
}

void Loader::give_back() {
  {
    const std::lock_guard lock(mutex_);
    CHECK_LT(given_back_, taken_);
    slot_of(given_back_++).parts_done = 0;
  }
  for (std::size_t i = 0; i < std::min(parts_.size(), threads_.size()); ++i) has_room_.notify_one();
}

void Loader::work() {
  const Index parts = std::ssize(parts_);
  std::unique_lock lock(mutex_);
  while (true) {
    has_room_.wait(
        lock, [&] { return stopping_ || parts_begun_ / parts < given_back_ + std::ssize(slots_); });
    if (stopping_) return;
    const Index batch = parts_begun_ / parts;
    const Part& part = parts_[parts_begun_++ % parts];
    Slot& slot = slot_of(batch);
    lock.unlock();
    const Failures met = fill(part, batch, slot.buffer);
    lock.lock();
    Failures& failures = slot.failures;
    failures.failed_rows.insert(failures.failed_rows.end(), met.failed_rows.begin(),
                                met.failed_rows.end());
    if (!failures.error) failures.error = met.error;
    // A replacement writes the rows of all feeds, so it waits for the last part.
    if (slot.parts_done + 1 == parts_.size() && !failures.failed_rows.empty()) {
      lock.unlock();
      fill_failed_rows(batch, slot);
      lock.lock();
    }
    if (++slot.parts_done == parts_.size()) has_batch_.notify_one();
  }
}

void Loader::fill_failed_rows(Index batch, Slot& slot) {
  std::ranges::sort(slot.failures.failed_rows);
  try {
    for (const auto& [row, feed] : std::exchange(slot.failures.failed_rows, {})) {
      const Index sample = sample_number(*feed, shard_.first_sample(batch), row);
      if (shard_.most_damaged) {
        damaged_records_.fill(*feed, sample, row, slot.buffer);
      } else if (std::string damage = damage_of(*feed, sample, row, slot.buffer);
                 slot.failures.damage.empty()) {
        slot.failures.damage = std::move(damage);
      }
    }
  } catch (...) {
    slot.failures.error = std::current_exception();
  }
}

std::string Loader::damage_of(const Feed& feed, Index sample, Index row, BatchBuffer& buffer) {
  const Index record = feed.order.records(sample, 1).front();
  try {
    feed.write_sample(sample, record, row, buffer);
    return "";
  } catch (const Error& error) {
    if (!is_damaged(*feed.source, record)) throw;
    return error.what();
  }
}

Loader::Failures Loader::fill(const Part& part, Index batch, BatchBuffer& buffer) const {
  Failures failures;
  try {
    const Feed& feed = *part.feed;
    const auto first_of = [&](Index number) {
      return sample_number(feed, shard_.first_sample(number), part.begin);
    };
    const Index rows = part.end - part.begin;
    const Index lead = std::max(kBatchesPrefetched, divide_up(kRecordsPrefetched, feed.batch));
    for (Index later = batch == 0 ? 0 : batch + lead; later <= batch + lead; ++later) {
      for (const Index record : feed.order.records(first_of(later), rows))
        feed.source->prefetch(record);
    }
    const Index first = first_of(batch);
    const std::vector<Index> records = feed.order.records(first, rows);
    Feed::UnmixedPair pair;
    for (Index i = 0; i < rows; ++i) {
      try {
        feed.write_sample(first + i, records[i], part.begin + i, buffer, pair);
      } catch (const Error&) {
        failures.failed_rows.emplace_back(part.begin + i, &feed);
      }
    }
  } catch (...) {
    failures.error = std::current_exception();
  }
  return failures;
}

}  // namespace learner::data
