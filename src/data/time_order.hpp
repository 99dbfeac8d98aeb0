#pragma once

#include <cstddef>
#include <vector>

namespace learner {

// The times of a table's rows, as they stand in the file.
struct RowTimes {
  // The first row that neither goes on rising nor goes on falling, or else their number.
  std::size_t first_out_of_order() const;
  bool is_in_order() const { return first_out_of_order() == values.size(); }
  // The rows, from the earliest.
  std::vector<std::size_t> order() const;

  // These two are for times in that order. The rows whose time an earlier one has reached.
  std::vector<std::size_t> repeats() const;
  // The rows that come late, unless rows are regularly missing there, and those that repeat a time.
  std::vector<std::size_t> gaps() const;

  std::vector<double> values;
  // The values are then seconds, and the hour that repeats when clocks go back is in order.
  bool has_clock = false;
  bool has_dates = false;  // They are then seconds since 1970.
};

}  // namespace learner
