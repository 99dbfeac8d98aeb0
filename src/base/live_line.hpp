#pragma once

// One line at the foot of a terminal that changes in place.

#include <string>
#include <string_view>

namespace learner {

constexpr double kSecondsBetweenLiveLines = 0.25;

// Whether standard error is a terminal that can show one.
bool has_live_line();

// The bytes that replace the line with `text`, cut to the terminal's width. Empty text erases it.
std::string live_line_bytes(std::string_view text);

// Draws it, or has `learner launch` do so. Anything else that is written to `stderr` erases it.
void show_live_line(std::string_view text);

}  // namespace learner
