#pragma once

#include <cstddef>

#include "data/order.hpp"
#include "data/source.hpp"
#include "format/transform.hpp"

namespace learner {

// How one data layer turns records into its part of a batch. Offsets are in the batch's buffer.
struct Feed {
  struct Images {
    PixelFormat first;  // Of the first record.
    Transform transform;
    Random random;
    std::size_t pixels, windows;
  };
  struct Field {
    Index values;
    std::size_t offset;
  };

  // Writes a record as the batch's `row`. `number` is the sample's global one.
  void write_sample(Index number, Index record, Index row, std::byte* buffer) const;
  // About how many values it handles for one sample.
  Index sample_values() const;

  std::shared_ptr<const Source> source;
  std::string where;  // The layer, for messages.
  Index batch;
  Order order;
  std::optional<Images> images = {};
  std::vector<Field> fields = {};  // The record's first fields.
};

}  // namespace learner
