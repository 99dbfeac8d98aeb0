#include <algorithm>
#include <array>
#include <string>

#include "base/text.hpp"
#include "data/sources/cells.hpp"

namespace learner::data {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kGroup = 3;

void replace_all(std::string& text, std::string_view old, std::string_view with) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string_view::npos; at += with.size())
    text.replace(at, old.size(), with);
}

std::size_t digits_from(std::string_view text, std::size_t first) {
  return std::min(text.find_first_not_of(kDigits, first), text.size()) - first;
}

}  // namespace

bool is_missing(std::string_view cell) {
  constexpr std::array kWords{""sv,    "-"sv,    "--"sv,   "?"sv,    "na"sv,   "n/a"sv,
                              "nan"sv, "#n/a"sv, "null"sv, "none"sv, "<na>"sv, "."sv};
  return cell.size() <= 4 && std::ranges::count(kWords, to_lower(cell)) > 0;
}

bool starts_as_number(std::string_view cell) {
  return cell.find_first_of(kDigits) == (cell.starts_with('-') || cell.starts_with('+') ? 1 : 0);
}

std::string_view decimal_marks_of(std::string_view cell) {
  const std::size_t last = cell.find_last_of(".,");
  if (last == std::string_view::npos) return "";
  const bool is_point = cell[last] == '.';
  if (cell.find(cell[last]) < last) return is_point ? "," : ".";
  const std::size_t first = cell.find_first_of(kDigits);
  const bool may_group = first < last && cell[first] != '0' && last - first <= kGroup &&
                         digits_from(cell, first) == last - first &&
                         digits_from(cell, last + 1) == kGroup &&
                         cell.find_first_of("eE") == std::string_view::npos;
  if (may_group) return ".,";
  return is_point ? "." : ",";
}

std::optional<double> written_number(std::string_view cell, char decimal_mark) {
  if (const std::optional<double> plain = parse_number(cell); plain && decimal_mark == '.')
    return plain;
  std::string text = to_lower(cell);
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  for (const std::string_view sign : {"$", "€", "£", "¥"}) replace_all(text, sign, "");
  const bool is_money = text.size() < cell.size();
  for (const std::string_view blank : {"\u00a0", "\u202f", "\u2009"}) replace_all(text, blank, " ");
  replace_all(text, "−", "-");
  replace_all(text, "’", "'");
  text = std::string(trim(text));
  if (is_money && text == "-") return 0;
  if (text.starts_with('(') && text.ends_with(')')) text = "-" + text.substr(1, text.size() - 2);
  const bool is_percent = text.ends_with('%');
  text = trim(std::string_view(text).substr(0, text.size() - (is_percent ? 1 : 0)));

  const std::string groupers{' ', '\'', decimal_mark == '.' ? ',' : '.'};
  std::string plain;
  for (std::size_t i = text.starts_with('+') ? 1 : 0; i < text.size(); ++i) {
    if (groupers.find(text[i]) == std::string_view::npos) {
      plain += text[i] == decimal_mark ? '.' : text[i];
    } else if (digits_from(text, i + 1) != kGroup || plain.empty() ||
               plain.find('.') != std::string_view::npos) {
      return std::nullopt;
    }
  }
  const std::optional<double> value = parse_number(plain);
  return value && is_percent ? std::optional(*value / 100) : value;
}

std::optional<double> any_number(std::string_view cell) {
  const std::optional<double> with_point = written_number(cell, '.');
  return with_point ? with_point : written_number(cell, ',');
}

}  // namespace learner::data
