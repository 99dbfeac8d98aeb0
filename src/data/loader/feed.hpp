#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "caffe/format/transform.hpp"
#include "compiler/ops/convert_pixels.hpp"
#include "data/loader/order.hpp"
#include "data/sources/source.hpp"

namespace learner::data {

// Where a batch is written.
struct BatchBuffer {
  std::byte* bytes;
  // Indexed by feed and row: samples whose size differs from the first record's, so they do not fit
  // in the buffer.
  std::vector<std::vector<std::optional<Image>>> other_sizes = {};
};

// How one data layer turns records into its part of a batch. Offsets are in the batch's buffer.
struct Feed {
  struct Images {
    caffe::PixelFormat first;  // The first record's format.
    caffe::Transform transform;
    Random random;
    std::size_t pixels, windows;
  };
  struct Field {
    Index values;
    std::size_t offset;
  };

  // A sample before any other is mixed into it.
  struct Unmixed {
    Image image;
    float label;
    ops::SampleWindow window;
  };
  // By their numbers. It spares the second of two neighbours from decoding both again.
  using UnmixedPair = std::map<Index, Unmixed>;

  // Writes a record as the batch's `row`. `number` is the sample's global number.
  void write_sample(Index number, Index record, Index row, BatchBuffer& buffer,
                    UnmixedPair& pair) const;
  void write_sample(Index number, Index record, Index row, BatchBuffer& buffer) const {
    UnmixedPair pair;
    write_sample(number, record, row, buffer, pair);
  }
  // About how many values it handles for one sample.
  Index sample_values() const;

  std::shared_ptr<const Source> source;
  std::string where;  // The layer, for messages.
  Index batch;
  Order order;
  std::optional<Images> images = {};

  std::vector<Field> fields = {};  // The record's first fields.
  std::size_t index = 0;           // Its index among the loader's feeds. The loader sets it.
};

// Whether the record is unreadable for a reason that does not affect other records.
bool is_damaged(const Source& source, Index record);

// Skips damaged records: a sample that has one is replaced by another sample. The replacement
// depends only on the sample's number, so it is the same on any number of ranks and after a resume.
// Any thread may use it.
class DamagedRecordPolicy {
 public:
  // `most_damaged` is the fraction of a source's records that may be damaged.
  DamagedRecordPolicy(const std::vector<Feed>& feeds, float most_damaged)
      : feeds_(feeds), most_damaged_(most_damaged) {}

  // Replaces a sample that one of the feeds could not write. All feeds write the row again, so that
  // an image keeps its target. Throws if the cause is not a damaged record, or if there are too
  // many.
  void fill(const Feed& failed, Index sample, Index row, BatchBuffer& buffer);

  // The replacement of a recent sample, or the sample itself if it was not replaced.
  Index sample_for(Index sample) const;

 private:
  struct Damage {
    std::set<Index> named;
    Index skips = 0;
    // The survey repeats at growing intervals, in case more records become damaged.
    Index next_survey = 1;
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
