#pragma once

#include <cstddef>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.hpp"

namespace learner::data {

constexpr std::string_view kDigits = "0123456789";

// Numbers as people and spreadsheets write them.

// An empty cell, or one such as "NA".
bool is_missing(std::string_view cell);

// With a digit, or a sign and a digit, as a number or a date does even if it is mistyped.
bool starts_as_number(std::string_view cell);

// What may stand between the whole part and the fraction of this number: "", "." or ",", or ".,"
// if it has a mark that could also part thousands.
std::string_view decimal_marks_of(std::string_view cell);

// It may have grouped thousands, a currency sign, a percent sign, or brackets for a minus. "True"
// is 1; "false" is 0, and so is the "$ -" of accounts.
std::optional<double> written_number(std::string_view cell, char decimal_mark);

// With either mark.
std::optional<double> any_number(std::string_view cell);

// "2001Q1", "Q1 2001", "2001-W07" or "1-01": a year, and a part of it.
std::optional<std::pair<Index, Index>> period_of(std::string_view cell);

// Reads dates, times of day or both, as people and spreadsheets write them. A month may be an
// English name. It is quickest on cells that are all written alike.
class TimeReader {
 public:
  // `day_first` decides for dates such as 1/2/2020.
  explicit TimeReader(bool day_first);

  // The seconds since 1970.
  std::optional<double> read(std::string_view cell);
  // Whether `day_first` has decided for any cell.
  bool has_chosen() const { return has_chosen_; }

 private:
  // By the first of the formats that takes the whole text, which then moves to their front.
  template <class Value>
  std::optional<Value> parse(const std::string& text, std::vector<std::string>& formats);
  std::optional<double> date_of(std::string text);
  std::optional<double> clock_of(std::string text);

  std::vector<std::string> dates_, clocks_;
  std::istringstream stream_;
  bool has_chosen_ = false;
};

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

}  // namespace learner::data
