#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/owned.hpp"
#include "data/loader/feed.hpp"
#include "data/loader/order.hpp"

namespace learner::data {

// Threads that fill a ring of buffers with a rank's batches, as far ahead as the ring allows.
class Loader : Immovable {
 public:
  struct Batch {
    const BatchBuffer* buffer;
    Index first_sample;
    // Describes a damaged record that has no replacement. Its row is then invalid.
    std::string damage = {};
  };

  Loader(std::vector<Feed> feeds, const Shard& shard, const std::vector<std::byte*>& buffers,
         int threads);
  ~Loader();

  // Waits up to `seconds` for the next batch. A record's error is thrown when its batch is taken.
  std::optional<Batch> take(double seconds);
  // Throws if a feed's images in that batch have different sizes.
  void check_sizes(const Batch& batch) const;
  // Frees the buffer of the oldest batch that was taken.
  void give_back();

  // Waits up to `seconds` for the threads to end, whereas the destructor waits without a limit.
  bool stop(double seconds);

  // The record that a feed puts in `row` of the batch that starts at `first_sample`.
  Index record_at(std::size_t feed, Index first_sample, Index row) const;

 private:
  // What went wrong in a batch, or in a part of one.
  struct Failures {
    std::vector<std::pair<Index, const Feed*>> failed_rows;
    std::exception_ptr error = nullptr;
    std::string damage = {};
  };
  struct Slot {
    BatchBuffer buffer;
    std::size_t parts_done = 0;
    Failures failures = {};
  };
  // Some rows of one feed.
  struct Part {
    const Feed* feed;
    Index begin, end;
  };

  Index sample_number(const Feed& feed, Index first_sample, Index row) const;
  void check_one_size(const Feed& feed, const Batch& batch) const;
  void work();
  Failures fill(const Part& part, Index batch, BatchBuffer& buffer) const;
  void fill_failed_rows(Index batch, Slot& slot);
  // Throws if the sample has any other error.
  static std::string damage_of(const Feed& feed, Index sample, Index row, BatchBuffer& buffer);
  Slot& slot_of(Index batch) { return slots_[batch % slots_.size()]; }

  std::vector<Feed> feeds_;
  const Shard shard_;
  std::vector<Part> parts_;  // The parts of each batch.
  DamagedRecordPolicy damaged_records_{feeds_, shard_.most_damaged.value_or(0)};

  std::mutex mutex_;
  std::condition_variable has_room_, has_batch_;
  std::vector<Slot> slots_;
  Index parts_begun_ = 0;
  Index taken_ = 0;
  Index given_back_ = 0;
  bool stopping_ = false;
  std::atomic<std::size_t> threads_ended_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace learner::data
