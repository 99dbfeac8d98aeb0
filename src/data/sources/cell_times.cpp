#include "data/sources/cells.hpp"

// The library's own names of months and of AM and PM. Through a locale it takes PM for AM.
#define ONLY_C_LOCALE 1
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored \
    "-Wmaybe-uninitialized"  // It reads its seconds only after parsing them.
#endif
#include <date/date.h>
#pragma GCC diagnostic pop

#include <algorithm>
#include <chrono>
#include <regex>

#include "base/text.hpp"

namespace learner::data {
namespace {

constexpr double kDay = 86400;

struct Date {
  bool read(std::istream& stream, const std::string& format) {
    date::from_stream(stream, format.c_str(), day);
    return day.ok() && day.year() >= date::year(1000);  // "%Y" would take "20" too.
  }

  date::year_month_day day{};
};

struct Clock {
  bool read(std::istream& stream, const std::string& format) {
    std::string* no_name = nullptr;
    date::from_stream(stream, format.c_str(), time, no_name, &offset);
    return true;
  }

  std::chrono::nanoseconds time{};
  std::chrono::minutes offset{};
};

void replace_once(std::string& text, std::string_view old, std::string_view with) {
  if (const std::size_t at = text.find(old); at != std::string::npos)
    text.replace(at, old.size(), with);
}

// With blanks between its parts, and no "T" or "st" after a number.
std::string plain_date(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c == '-' || c == '/' || c == '.' || c == ','; }, ' ');
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (kDigits.find(text[at - 1]) == std::string_view::npos) continue;
    for (const std::string_view ending : {"st", "nd", "rd", "th", "t"}) {
      if (std::string_view(text).substr(at).starts_with(ending)) text.erase(at, ending.size());
    }
  }
  replace_once(text, "sept ", "sep ");
  return std::string(trim(text));
}

// "20200131T1200" and "1 PM" have a time of day that no colon shows.
std::string with_colons(const std::string& text) {
  static const std::regex packed(R"((\d{8})[t ]?(\d\d)(\d\d)(\d\d)?z?)");
  static const std::regex hour(R"(((.* )?\d\d?) ?([ap]m))");
  std::smatch parts;
  if (text.find(':') < text.size() || (text.size() < 12 && !text.ends_with('m'))) return text;
  if (std::regex_match(text, parts, hour)) return parts.format("$1:00 $3");
  if (!std::regex_match(text, parts, packed)) return text;
  return parts.format(parts[4].matched ? "$1 $2:$3:$4" : "$1 $2:$3");
}

}  // namespace

std::optional<std::pair<Index, Index>> period_of(std::string_view cell) {
  static const std::regex year_first(R"((\d{1,4})(?:[-/ ]|[-/ ]?[A-Za-z])(\d{1,2}))");
  static const std::regex year_last(R"([A-Za-z](\d{1,2})[-/ ](\d{4}))");
  std::cmatch parts;
  const bool is_first = std::regex_match(cell.begin(), cell.end(), parts, year_first);
  if (!is_first && !std::regex_match(cell.begin(), cell.end(), parts, year_last)) return {};
  return std::pair<Index, Index>(std::stol(parts[is_first ? 1 : 2]),
                                 std::stol(parts[is_first ? 2 : 1]));
}

// A date without a day gets "#1" appended.
TimeReader::TimeReader(bool day_first) {
  const std::string order = day_first ? "%d %m" : "%m %d";
  for (const std::string& format : std::initializer_list<std::string>{
           "%Y %m %d#1", "%Y %b %d#1", "%Y %m#%d", "%Y %b#%d", order + " %Y#1", "%d %b %Y#1",
           "%b %Y#%d", "%b %d %Y#1", "%m %Y#%d", order + " %y#1", "%d %b %y#1", "%b %y#%d",
           "%b %d %y#1", "%y %b#%d"}) {
    dates_.push_back(format);
    if (format.ends_with("#1")) dates_.push_back("%a " + format);
  }
  for (const char* time : {"%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"}) {
    for (const char* zone : {"#1", " %Ez#1", " %z#1"}) clocks_.push_back(std::string(time) + zone);
  }
}

template <class Value>
std::optional<Value> TimeReader::parse(const std::string& text, std::vector<std::string>& formats) {
  for (auto format = formats.begin(); format != formats.end(); ++format) {
    stream_.clear();
    stream_.str(text + "#1");
    if (Value value; value.read(stream_, *format) && !stream_.fail()) {
      std::rotate(formats.begin(), format, format + 1);
      return value;
    }
  }
  return std::nullopt;
}

std::optional<double> TimeReader::date_of(std::string text) {
  const std::optional<Date> found = parse<Date>(plain_date(std::move(text)), dates_);
  if (!found) return std::nullopt;
  const std::string& format = dates_.front();
  has_chosen_ =
      has_chosen_ || format.find("%m %d %") < format.size() || format.find("%d %m") < format.size();
  return kDay * date::sys_days(found->day).time_since_epoch().count();
}

std::optional<double> TimeReader::clock_of(std::string text) {
  const bool is_next_day = text.starts_with("24:");
  if (is_next_day) text.replace(0, 2, "00");
  replace_once(text, ",", ".");
  replace_once(text, "\u202f", " ");
  for (const char* greenwich : {"z", "utc", "gmt"}) replace_once(text, greenwich, "");
  // The library overflows on a minus sign that too few digits follow, so it is given none.
  const int sign = text.find('-') < text.size() ? -1 : 1;
  std::ranges::replace(text, '-', '+');
  const std::optional<Clock> found = parse<Clock>(std::string(trim(text)), clocks_);
  if (!found) return std::nullopt;
  return std::chrono::duration<double>(found->time - sign * found->offset).count() +
         (is_next_day ? kDay : 0);
}

std::optional<double> TimeReader::read(std::string_view cell) {
  constexpr std::size_t kLongest = 100;
  if (cell.size() > kLongest || cell.find('#') < cell.size()) return std::nullopt;
  const std::string text = with_colons(to_lower(cell));
  const std::size_t colon = text.find(':');
  if (colon == std::string::npos) return date_of(text);
  const std::size_t start = text.substr(0, colon).find_last_not_of(kDigits) + 1;
  const std::optional<double> date = start == 0 ? 0.0 : date_of(text.substr(0, start));
  const std::optional<double> clock = clock_of(text.substr(start));
  return date && clock ? std::optional(*date + *clock) : std::nullopt;
}

}  // namespace learner::data
