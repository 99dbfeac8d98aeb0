#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace learner {

// The text as UTF-8, if it is valid in `encoding`, which is one of iconv's names.
std::optional<std::string> to_utf8(std::string bytes, const char* encoding);

// Accented letters as one character each (NFC), as most systems spell them. Text that is not UTF-8
// is taken to be Windows-1252, in which spreadsheets save.
std::string composed(std::string_view text);

// Accents as characters of their own (NFD), as macOS spells file names.
std::string decomposed(std::string_view text);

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

}  // namespace learner
