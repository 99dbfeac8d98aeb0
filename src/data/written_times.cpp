#include "data/written_times.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <vector>

#include "base/text.hpp"

namespace learner {
namespace {

constexpr double kHour = 3600;
constexpr const char* kDigits = "0123456789";
constexpr const char* kLetters = "abcdefghijklmnopqrstuvwxyz";

std::string_view take_any(std::string_view& rest, std::string_view set) {
  const std::string_view taken = rest.substr(0, rest.find_first_not_of(set));
  rest.remove_prefix(taken.size());
  return taken;
}

// From 1, or 0 if no name starts with the word.
template <std::size_t N>
Index place_among(const std::array<std::string_view, N>& names, std::string_view word) {
  const auto found = std::ranges::find_if(
      names, [&](std::string_view name) { return word.size() >= 3 && name.starts_with(word); });
  return found == names.end() ? 0 : found - names.begin() + 1;
}

struct DateWords {
  std::vector<std::string_view> numbers;
  Index month = 0;  // If it is named.
};

std::optional<DateWords> words_of(std::string_view rest) {
  constexpr std::array<std::string_view, 12> kMonths{
      "january", "february", "march",     "april",   "may",      "june",
      "july",    "august",   "september", "october", "november", "december"};
  constexpr std::array<std::string_view, 7> kDays{"monday", "tuesday",  "wednesday", "thursday",
                                                  "friday", "saturday", "sunday"};
  DateWords words;
  while (take_any(rest, " -/.,"), !rest.empty()) {
    if (const std::string_view digits = take_any(rest, kDigits); !digits.empty()) {
      if (digits.size() > 4) return std::nullopt;
      words.numbers.push_back(digits);
      take(rest, "st") || take(rest, "nd") || take(rest, "rd") || take(rest, "th");
      continue;
    }
    const std::string_view word = take_any(rest, kLetters);
    if (const Index month = place_among(kMonths, word); month > 0) {
      words.month = month;
    } else if (word != "t" && place_among(kDays, word) == 0) {
      return std::nullopt;
    }
  }
  return words;
}

std::optional<double> date_of(std::string_view text, bool day_first) {
  std::optional<DateWords> words = words_of(text);
  if (!words) return std::nullopt;
  auto& [numbers, month] = *words;
  const std::size_t parts = numbers.size() + (month > 0 ? 1 : 0);
  if (parts != 2 && parts != 3) return std::nullopt;
  const bool is_year_first = numbers.front().size() == 4;
  const std::string_view of_year = is_year_first ? numbers.front() : numbers.back();
  numbers.erase(is_year_first ? numbers.begin() : numbers.end() - 1);
  if (of_year.size() != 4 && (of_year.size() != 2 || (parts == 2 && month == 0)))
    return std::nullopt;
  Index year = *parse_integer(of_year);
  if (of_year.size() == 2) year += year < 69 ? 2000 : 1900;  // As POSIX has it.
  if (month == 0) {
    const auto at = day_first && !is_year_first ? numbers.end() - 1 : numbers.begin();
    month = *parse_integer(*at);
    numbers.erase(at);
  }
  const Index day = numbers.empty() ? 1 : *parse_integer(numbers.front());
  if (month > 12 || day > 31) return std::nullopt;
  const auto date =
      std::chrono::year(static_cast<int>(year)) / static_cast<int>(month) / static_cast<int>(day);
  if (!date.ok()) return std::nullopt;
  return static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count()) * 24 * kHour;
}

// "z", "+01:00" and so on, in seconds ahead of UTC.
std::optional<double> zone_of(std::string_view rest) {
  take(rest, "z") || take(rest, "utc") || take(rest, "gmt");
  if (rest.empty()) return 0;
  if (rest[0] != '+' && rest[0] != '-') return std::nullopt;
  std::string digits(rest.substr(1));
  std::erase(digits, ':');
  const std::optional<Index> number = parse_integer(digits.size() <= 2 ? digits + "00" : digits);
  if (!number || digits.size() > 4) return std::nullopt;
  const Index minutes = *number / 100 * 60 + *number % 100;
  return static_cast<double>(rest[0] == '-' ? -minutes : minutes) * 60;
}

std::optional<double> clock_of(std::string_view rest) {
  std::optional<double> hours = parse_number(take_any(rest, kDigits));
  take(rest, ":");
  const std::optional<double> minutes = parse_number(take_any(rest, kDigits));
  std::string written = take(rest, ":") ? std::string(take_any(rest, "0123456789.,")) : "0";
  std::ranges::replace(written, ',', '.');
  const std::optional<double> seconds = parse_number(written);
  if (!hours || !minutes || !seconds || *hours > 24 || *minutes > 59 || *seconds >= 61)
    return std::nullopt;
  take_any(rest, " \u202f");
  if (take(rest, "am") && *hours == 12) *hours = 0;
  if (take(rest, "pm") && *hours < 12) *hours += 12;
  const std::optional<double> zone = zone_of(trim(rest));
  if (!zone) return std::nullopt;
  return *hours * kHour + *minutes * 60 + *seconds - *zone;
}

}  // namespace

std::optional<double> written_time(std::string_view cell, bool day_first) {
  const std::string lower = to_lower(cell);
  const std::string_view text = lower;
  const std::size_t colon = text.find(':');
  if (colon == std::string_view::npos) return date_of(text, day_first);
  const std::size_t start = text.substr(0, colon).find_last_not_of(kDigits) + 1;
  const std::optional<double> date = start == 0 ? 0.0 : date_of(text.substr(0, start), day_first);
  const std::optional<double> clock = clock_of(text.substr(start));
  return date && clock ? std::optional(*date + *clock) : std::nullopt;
}

}  // namespace learner
