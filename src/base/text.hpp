#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.hpp"

namespace learner {
inline namespace base {

// `; did you mean "x"?` for the known name nearest to a misspelt one, or nothing if none is near.
std::string did_you_mean(std::string_view name, const std::vector<std::string>& known);

// The non-empty pieces of `text` between separators.
std::vector<std::string> split(std::string_view text, char separator);

std::string_view trim(std::string_view text);

// Removes `start` from the front of `rest`, and returns whether it was there.
bool take(std::string_view& rest, std::string_view start);

// Removes the surrounding quotes, if any; a doubled quote inside then becomes one quote.
std::string unquoted(std::string_view text);

std::string to_lower(std::string_view text);

// Parses a text that is exactly one integer.
std::optional<Index> parse_integer(std::string_view text);

// Parses a text that is exactly one finite number.
std::optional<double> parse_number(std::string_view text);

// Parses a size of up to 1024 TiB, such as "16GiB", "16G" (the same), "1.5 GB" or "4096".
std::optional<Index> parse_bytes(std::string_view text);

// Ascending numbers as "0-3,8".
std::string format_ranges(const std::vector<int>& numbers);

// The first eight items and, after `before_rest`, how many more there are.
std::string join_first(std::vector<std::string> items, std::string_view separator,
                       std::string_view before_rest = "");

// "1 rank", "2 ranks".
std::string counted(Index count, std::string_view noun);

// Makes a user's text safe for one line of a message: control characters become '?'.
std::string printable(std::string_view text);

// "45 s", "12 min", "3 h 05 min".
std::string format_duration(double seconds);

// "1.5 MiB".
std::string format_bytes(std::size_t bytes);

// Unicode NFC: each accented letter is one character, as on most systems. A byte that is not UTF-8
// becomes U+FFFD.
std::string composed(std::string_view text);

// Unicode NFD: accents are separate characters, as in macOS file names.
std::string decomposed(std::string_view text);

// Folds case and compatibility forms, such as full-width letters, so that texts can be compared.
std::string folded(std::string_view text);

struct Character {
  // A word consists of letters, marks and digits. Invisible characters count as space.
  enum class Kind { space, word, sign };

  std::string lower_case() const;

  Kind kind;
  std::string_view text;
  int code;  // -1 for a byte that is not UTF-8, which counts as a sign.
};

// Removes and returns the first character of a non-empty text.
Character take_character(std::string_view& text);

// Like `trim`, but removes every character that counts as space.
std::string without_spaces_around(std::string_view text);

// A user's text as one CSV cell. An apostrophe goes before what a spreadsheet would run as a
// formula.
std::string csv_text(std::string_view text);

// A path as one CSV cell. "./" goes before one that a spreadsheet would take for a formula, a
// number or a date, so it still names its file.
std::string csv_path(std::string_view path);

}  // namespace base
}  // namespace learner
