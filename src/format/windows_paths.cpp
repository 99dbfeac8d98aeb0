#include "format/windows_paths.hpp"

#include <algorithm>
#include <array>
#include <cctype>

namespace learner {
namespace {

using namespace std::string_view_literals;

bool names_file(std::string_view field) {
  constexpr std::array kFields{
      "file_name"sv,       "labels"sv,     "mean_file"sv,        "net"sv,       "root_folder"sv,
      "snapshot_prefix"sv, "source"sv,     "test_net"sv,         "train_net"sv, "weights"sv,
      "label_map_file"sv,  "vocabulary"sv, "vocabulary_output"sv};
  return std::ranges::count(kFields, field) > 0;
}

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// Protobuf's printers write an apostrophe, and each byte outside ASCII, as an escape. `rest`
// follows a backslash.
bool is_printed_escape(std::string_view rest, char quote) {
  const auto is_octal = [](char c) { return c >= '0' && c <= '7'; };
  if (rest.starts_with('\'')) return quote == '"';
  if (rest.size() < 4 || !std::all_of(rest.begin(), rest.begin() + 3, is_octal)) return false;
  // A folder may be called "2017", but a character of UTF-8 has at least two bytes.
  return rest[0] == '3' && rest.substr(3).starts_with("\\2");
}

// Moves the string at the start of `rest` to `out`.
void take_string(std::string_view& rest, bool is_path, std::string& out) {
  const char quote = rest[0];
  const auto take = [&](std::size_t count) {
    out += rest.substr(0, count);
    rest.remove_prefix(std::min(count, rest.size()));
  };
  take(1);
  // A share starts with two backslashes, written as they are or doubled.
  if (is_path && rest.starts_with(R"(\\)")) out += '/';
  while (!rest.empty() && rest[0] != quote && rest[0] != '\n') {
    if (rest[0] != '\\') {
      take(1);
    } else if (!is_path || is_printed_escape(rest.substr(1), quote)) {
      // A character's first byte says how many follow: \30 to \33 one, \34 and \35 two, \36 three.
      const bool is_octal = is_path && rest[1] == '3';
      take(is_octal ? 4 * std::max((rest[2] - '0') / 2 + 1, 2) : 2);
    } else {
      out += '/';
      rest.remove_prefix(std::min(rest.find_first_not_of('\\'), rest.size()));
    }
  }
  take(1);
}

}  // namespace

std::string with_forward_slashes(const std::string& text) {
  if (text.find('\\') == std::string::npos) return text;
  std::string out;
  std::string_view field;
  for (std::string_view rest = text; !rest.empty();) {
    if (rest[0] == '"' || rest[0] == '\'') {
      take_string(rest, names_file(field), out);
      continue;
    }
    std::size_t length = rest[0] == '#' ? std::min(rest.find('\n'), rest.size()) : 1;
    if (is_in_word(rest[0])) {
      length = std::ranges::find_if_not(rest, is_in_word) - rest.begin();
      field = rest.substr(0, length);
    }
    out += rest.substr(0, length);
    rest.remove_prefix(length);
  }
  return out;
}

}  // namespace learner
