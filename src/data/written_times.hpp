#pragma once

#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.hpp"

namespace learner {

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

}  // namespace learner
