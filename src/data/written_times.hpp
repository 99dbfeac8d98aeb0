#pragma once

#include <optional>
#include <string_view>

namespace learner {

// The seconds since 1970 of a date, a time of day or both, as people and spreadsheets write them.
// A month may be an English name. `day_first` decides for dates such as 1/2/2020.
std::optional<double> written_time(std::string_view cell, bool day_first);

}  // namespace learner
