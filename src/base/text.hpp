#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.hpp"

namespace learner::inline base {

// `; did you mean "x"?` for the known name nearest to a misspelt one, or nothing if none is near.
std::string did_you_mean(std::string_view name, const std::vector<std::string>& known);

// The non-empty pieces of `text` between separators.
std::vector<std::string> split(std::string_view text, char separator);

std::string_view trim(std::string_view text);

// Removes `start` from the front of `rest`, and says whether it was there.
bool take(std::string_view& rest, std::string_view start);

// Without the quotes around it, if it has them; two quotes inside then stand for one.
std::string unquoted(std::string_view text);

std::string to_lower(std::string_view text);

// The value of a text that is one whole number and nothing else.
std::optional<Index> parse_integer(std::string_view text);

// The value of a text that is one finite number and nothing else.
std::optional<double> parse_number(std::string_view text);

// A size of up to 1024 TiB, such as "16GiB", "16G" (the same), "1.5 GB" or "4096".
std::optional<Index> parse_bytes(std::string_view text);

// Ascending numbers as "0-3,8".
std::string format_ranges(const std::vector<int>& numbers);

// The first eight items and, after `before_rest`, how many more there are.
std::string join_first(std::vector<std::string> items, std::string_view separator,
                       std::string_view before_rest = "");

// "1 rank", "2 ranks".
std::string counted(Index count, std::string_view noun);

// A user's text for one line of a message: control characters become '?'.
std::string printable(std::string_view text);

// "45 s", "12 min", "3 h 05 min".
std::string format_duration(double seconds);

// "1.5 MiB".
std::string format_bytes(std::size_t bytes);

// Accented letters as one character each (NFC), as most systems spell them. A byte that is not
// UTF-8 becomes U+FFFD.
std::string composed(std::string_view text);

// Accents as characters of their own (NFD), as macOS spells file names.
std::string decomposed(std::string_view text);

// Without case, and with plain letters for such forms as the full-width ones, for comparing.
std::string folded(std::string_view text);

struct Character {
  // A word is of letters, marks and digits. Invisible characters count as space.
  enum class Kind { space, word, sign };

  std::string lower_case() const;

  Kind kind;
  std::string_view text;
  int code;  // -1 for a byte that is not UTF-8, which counts as a sign.
};

// Removes the first from a text that is not empty.
Character take_character(std::string_view& text);

// As `trim`, for all that counts as space.
std::string without_spaces_around(std::string_view text);

// A user's text as one cell. An apostrophe goes before what a spreadsheet would run as a formula.
std::string csv_text(std::string_view text);

// A path as one cell. "./" goes before one that a spreadsheet would take for a formula, a number or
// a date, so it still names its file.
std::string csv_path(std::string_view path);

}  // namespace learner::inline base
