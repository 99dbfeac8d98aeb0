#include "base/csv.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace learner {
namespace {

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

std::string csv_text(std::string_view text) {
  const bool needs_mark = is_formula(text) && !parse_number(text);
  return quoted((needs_mark ? "'" : "") + std::string(text));
}

std::string csv_path(std::string_view path) {
  const bool needs_mark = !path.starts_with('/') && (is_formula(path) || !has_extension(path));
  return quoted((needs_mark ? "./" : "") + std::string(path));
}

}  // namespace learner
