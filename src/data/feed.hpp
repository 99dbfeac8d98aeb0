#pragma once

#include <cstddef>

#include "base/random.hpp"
#include "data/source.hpp"

namespace learner {

// How one data layer turns records into its part of a batch.
struct Feed {
  std::shared_ptr<const Source> source;
  std::string where;    // The layer, for messages.
  SampleFormat format;  // Of the first record.
  Index batch = 1;

  Index crop = 0;  // 0: none.
  bool crops_at_random = false;
  bool mirrors = false;
  bool sizes_may_differ = false;
  Random random{0};

  // Offsets in the batch's buffer.
  std::size_t pixels = 0, windows = 0, labels = 0;

  // Writes global sample `number` as the batch's `row`: cropped, mirrored and channels-last.
  void write_sample(Index number, Index row, std::byte* buffer) const;
};

}  // namespace learner
