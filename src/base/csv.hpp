#pragma once

#include <string>
#include <string_view>

namespace learner {

// A user's text as one cell. An apostrophe goes before what a spreadsheet would run as a formula.
std::string csv_text(std::string_view text);

// A path as one cell. "./" goes before one that a spreadsheet would take for a formula, a number or
// a date, so it still names its file.
std::string csv_path(std::string_view path);

}  // namespace learner
