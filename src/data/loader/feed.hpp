#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "caffe/format/transform.hpp"
#include "data/loader/order.hpp"
#include "data/sources/source.hpp"

namespace learner::data {

// Where a batch is written.
struct BatchBuffer {
  std::byte* bytes;
  // By feed and row: a sample that has another size than the first record, and so no place there.
  std::vector<std::vector<std::optional<Image>>> other_sizes = {};
};

// How one data layer turns records into its part of a batch. Offsets are in the batch's buffer.
struct Feed {
  struct Images {
    caffe::PixelFormat first;  // Of the first record.
    caffe::Transform transform;
    Random random;
    std::size_t pixels, windows;
  };
  struct Field {
    Index values;
    std::size_t offset;
  };

  // Writes a record as the batch's `row`. `number` is the sample's global one.
  void write_sample(Index number, Index record, Index row, BatchBuffer& buffer) const;
  // About how many values it handles for one sample.
  Index sample_values() const;

  std::shared_ptr<const Source> source;
  std::string where;  // The layer, for messages.
  Index batch;
  Order order;
  std::optional<Images> images = {};

  std::vector<Field> fields = {};  // The record's first fields.
  std::size_t index = 0;           // Among the loader's feeds, which sets it.
};

// Whether the record cannot be read, for a cause that says nothing of the others.
bool is_damaged(const Source& source, Index record);

// Skips damaged records: another sample takes the place of one that has such a record. Which one
// depends only on the sample's number, so it is the same on any number of ranks and after a resume.
// Any thread may use it.
class DamagedRecordPolicy {
 public:
  // `most_damaged` is the share of a source's records that may be.
  DamagedRecordPolicy(const std::vector<Feed>& feeds, float most_damaged)
      : feeds_(feeds), most_damaged_(most_damaged) {}

  // For a sample that one of the feeds could not write. All feeds write the row again, so that an
  // image keeps its target. Throws if the cause is no damaged record, or if there are too many.
  void fill(const Feed& failed, Index sample, Index row, BatchBuffer& buffer);

  // What took the place of a recent sample, or else that sample itself.
  Index sample_for(Index sample) const;

 private:
  struct Damage {
    std::set<Index> named;
    Index skips = 0;
    Index next_survey = 1;  // It is repeated, ever more rarely, in case the records decay.
  };

  // False if the record is damaged and may be skipped.
  bool try_write(const Feed& feed, Index sample, Index row, BatchBuffer& buffer);
  void accept_damage(const Feed& feed, Index record, const std::string& complaint);

  const std::vector<Feed>& feeds_;
  const float most_damaged_;
  mutable std::mutex mutex_;
  std::map<const Source*, Damage> damage_;
  std::map<Index, Index> recent_;
};

}  // namespace learner::data
