#include "base/text.hpp"

#include <fmt/ranges.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <numeric>

namespace learner {
inline namespace base {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string respelt(std::string_view text, const icu::Normalizer2* (*form)(UErrorCode&)) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return std::string(text);
  UErrorCode status = U_ZERO_ERROR;
  std::string result;
  return form(status)->normalize(icu::UnicodeString::fromUTF8(text), status).toUTF8String(result);
}

Character::Kind kind_of(UChar32 code) {
  const std::uint32_t category = U_GET_GC_MASK(code);
  // Joiners are part of the spelling in several scripts.
  const bool is_joiner = code == 0x200c || code == 0x200d;
  if (is_joiner || (category & (U_GC_L_MASK | U_GC_M_MASK | U_GC_N_MASK)) != 0)
    return Character::Kind::word;
  const bool is_space = (category & (U_GC_Z_MASK | U_GC_CC_MASK | U_GC_CF_MASK)) != 0;
  return is_space ? Character::Kind::space : Character::Kind::sign;
}

bool is_formula(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && text.find_first_of("=+-@") == first;
}

// Nothing else that a spreadsheet converts ends in a dot and letters.
bool has_extension(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return dot != std::string_view::npos && !parse_number(path) &&
         std::ranges::any_of(to_lower(path.substr(dot)),
                             [](char c) { return c >= 'a' && c <= 'z'; });
}

std::string quoted(const std::string& text) {
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string cell = "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

}  // namespace

std::string did_you_mean(std::string_view name, const std::vector<std::string>& known) {
  const std::string* nearest = nullptr;
  std::size_t least = std::max<std::size_t>(2, name.size() / 4) + 1;
  for (const std::string& candidate : known) {
    const std::size_t distance = edit_distance(to_lower(name), to_lower(candidate));
    if (distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? fmt::format("; did you mean \"{}\"?", *nearest) : "";
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (end > 0) pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

bool take(std::string_view& rest, std::string_view start) {
  const bool is_there = rest.starts_with(start);
  if (is_there) rest.remove_prefix(start.size());
  return is_there;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string unquoted(std::string_view text) {
  const char quote = text.size() < 2 ? '\0' : text.front();
  if ((quote != '"' && quote != '\'') || text.back() != quote) return std::string(text);
  std::string inner;
  for (std::size_t i = 1; i + 1 < text.size(); ++i) {
    inner += text[i];
    if (text[i] == quote && text[i + 1] == quote) ++i;
  }
  return inner;
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::optional<Index> parse_integer(std::string_view text) {
  Index value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<double> parse_number(std::string_view text) {
  double value = 0;
  const std::from_chars_result result = std::from_chars(text.begin(), text.end(), value);
  if (result.ec != std::errc() || result.ptr != text.end() || !std::isfinite(value))
    return std::nullopt;
  return value;
}

std::optional<Index> parse_bytes(std::string_view text) {
  constexpr std::string_view kPrefixes = "kmgt";
  constexpr double kMost = 0x1p50;
  const std::size_t digits = text.find_last_of("0123456789") + 1;
  const std::optional<double> count = parse_number(trim(text.substr(0, digits)));
  const std::string unit = to_lower(trim(text.substr(digits)));
  double factor = 1;
  if (!unit.empty() && unit != "b") {
    const std::size_t prefix = kPrefixes.find(unit.front());
    const std::string rest = unit.substr(1);
    if (prefix == std::string_view::npos || (!rest.empty() && rest != "b" && rest != "ib"))
      return std::nullopt;
    factor = std::pow(rest == "b" ? 1000 : 1024, prefix + 1);
  }
  if (!count || *count < 0 || *count * factor > kMost) return std::nullopt;
  return static_cast<Index>(*count * factor);
}

std::string format_ranges(const std::vector<int>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

std::string join_first(std::vector<std::string> items, std::string_view separator,
                       std::string_view before_rest) {
  constexpr std::size_t kMostNamed = 8;
  if (const std::size_t count = items.size(); count > kMostNamed) {
    items.resize(kMostNamed);
    items.push_back(fmt::format("{}{} more", before_rest, count - kMostNamed));
  }
  return fmt::format("{}", fmt::join(items, separator));
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string printable(std::string_view text) {
  std::string shown(text);
  std::ranges::replace_if(
      shown, [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
  return shown;
}

std::string format_duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", std::ceil(seconds));
  const Index minutes = std::lround(seconds / 60);
  if (minutes < 60) return fmt::format("{} min", minutes);
  return fmt::format("{} h {:02} min", minutes / 60, minutes % 60);
}

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (size < 1024) return fmt::format("{:.1f} {}", size, unit);
    size /= 1024;
  }
  return fmt::format("{:.1f} TiB", size);
}

std::string composed(std::string_view text) {
  return respelt(text, icu::Normalizer2::getNFCInstance);
}

std::string decomposed(std::string_view text) {
  return respelt(text, icu::Normalizer2::getNFDInstance);
}

std::string folded(std::string_view text) {
  return respelt(to_lower(text), icu::Normalizer2::getNFKCCasefoldInstance);
}

std::string Character::lower_case() const {
  if (code < 0 || u_tolower(code) == code) return std::string(text);
  std::string lower;
  return icu::UnicodeString(u_tolower(code)).toUTF8String(lower);
}

Character take_character(std::string_view& text) {
  UChar32 code = 0;
  std::ptrdiff_t size = 0;
  U8_NEXT(text, size, std::ssize(text), code);  // NOLINT(bugprone-inc-dec-in-conditions)
  const Character taken{code < 0 ? Character::Kind::sign : kind_of(code), text.substr(0, size),
                        code};
  text.remove_prefix(size);
  return taken;
}

std::string without_spaces_around(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
  if (text.empty() || (is_plain(text.front()) && is_plain(text.back()))) return std::string(text);
  std::string kept;
  std::size_t end = 0;
  while (!text.empty()) {
    const Character next = take_character(text);
    const bool is_space = next.kind == Character::Kind::space;
    if (!is_space || !kept.empty()) kept += next.text;
    if (!is_space) end = kept.size();
  }
  return kept.substr(0, end);
}

std::string csv_text(std::string_view text) {
  const bool needs_mark = is_formula(text) && !parse_number(text);
  return quoted((needs_mark ? "'" : "") + std::string(text));
}

std::string csv_path(std::string_view path) {
  const bool needs_mark = !path.starts_with('/') && (is_formula(path) || !has_extension(path));
  return quoted((needs_mark ? "./" : "") + std::string(path));
}

}  // namespace base
}  // namespace learner
