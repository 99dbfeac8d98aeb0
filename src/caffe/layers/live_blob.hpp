#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "base/owned.hpp"
#include "caffe/format/blobs.hpp"

namespace learner::caffe {

// Floats on the host, in Caffe's order, that a script reads and writes through views. A fused plan
// keeps few of its values, so an array's may be deferred until someone looks at them.
class LiveArray : Immovable {
 public:
  // Brings the array up to date. It is called at each look, until the array gets other values.
  using Source = std::shared_ptr<const std::function<void(LiveArray&)>>;

  const Shape& shape() const { return shape_; }
  // As in Caffe, the memory stays unless it is too small. Views of the old memory stay valid.
  void reshape(const Shape& shape);
  // From now on, reshape throws for any other shape.
  void fix_shape() { is_fixed_ = true; }
  // The value that new memory starts with.
  void set_blank(float value) { blank_ = value; }
  // Whether nothing has looked at it, or given it values.
  bool is_blank() const { return !memory_ && !source_; }

  std::span<float> values();
  std::shared_ptr<const Blob> copy();
  // The values for a script, which may write them for as long as it keeps the pointer.
  std::shared_ptr<float> view();
  // The memory as it is, for a Source to fill.
  std::span<float> memory();

  void assign(const Shape& shape, std::span<const float> values);
  void assign(const Blob& blob) { assign(blob.shape, blob.values); }
  void clear();
  void defer(Source source);
  // Drops any deferred values, so that the memory keeps what it has.
  void abandon() { source_.reset(); }
  const Source& source() const { return source_; }

  bool is_viewed() const { return memory_.use_count() > 1; }
  // Whether its next values will probably be looked at, because its last ones were.
  bool is_wanted() const { return is_viewed() || (was_read_ && was_written_); }
  // Whether a script may have written it since the last call.
  bool take_exposure() { return std::exchange(is_exposed_, is_viewed()); }
  // From now on, `is_edited` tells whether a script has changed the values that were assigned.
  void watch_edits() { is_watched_ = true; }
  bool is_edited() { return first_seen_ && !source_ && checksum() != first_seen_; }
  // Of the memory as it is.
  std::uint64_t checksum();

 private:
  Shape shape_;
  std::shared_ptr<float> memory_;
  Index capacity_ = 0;
  float blank_ = 0;
  Source source_;
  std::optional<std::uint64_t> first_seen_;
  bool is_fixed_ = false, is_watched_ = false;
  bool is_exposed_ = false, was_read_ = false, was_written_ = false;
};

template <class Function>
LiveArray::Source make_source(Function function) {
  return std::make_shared<const std::function<void(LiveArray&)>>(std::move(function));
}

// Caffe's blob: values, and their gradient. Several blobs may share their values.
struct LiveBlob {
  LiveBlob() = default;
  explicit LiveBlob(const Shape& shape) { reshape(shape); }

  void reshape(const Shape& shape) {
    data->reshape(shape);
    diff->reshape(shape);
  }

  std::shared_ptr<LiveArray> data = std::make_shared<LiveArray>();
  std::shared_ptr<LiveArray> diff = std::make_shared<LiveArray>();
};

using LiveBlobs = std::vector<std::shared_ptr<LiveBlob>>;

}  // namespace learner::caffe
