#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "base/box.hpp"

namespace learner::metrics {

// `count` structs of floats, from value number `first` on.
template <class Row>
std::vector<Row> rows_at(std::span<const float> values, Index first, Index count) {
  std::vector<Row> rows(count);
  std::memcpy(rows.data(), values.subspan(first, count * kValuesOf<Row>).data(),
              count * sizeof(Row));
  return rows;
}

}  // namespace learner::metrics
