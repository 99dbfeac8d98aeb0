#pragma once

#include <string>
#include <string_view>

namespace learner {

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

}  // namespace learner
