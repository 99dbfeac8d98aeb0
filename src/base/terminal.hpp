#pragma once

#include <string>
#include <string_view>

#include "base/concurrency.hpp"
#include "base/owned.hpp"
#include "base/shape.hpp"

namespace learner {
inline namespace base {

// The progress line: one line at the bottom of a terminal that is updated in place.

constexpr double kSecondsBetweenProgressLines = 0.25;

// Whether standard error is a terminal that can show a progress line.
bool has_progress_line();

// The bytes that replace the line with `text`, cut to the terminal's width. Empty text erases it.
std::string progress_line_bytes(std::string_view text);

// Draws the progress line. Anything else that is written to `stderr` erases it.
void show_progress_line(std::string_view text);

// Shows how far a long task is, and the time left: as one line that changes on a terminal, and as
// occasional log lines elsewhere. A task that ends within a second shows nothing.
class ProgressMeter : Immovable {
 public:
  // As in "Converted 1200 of 5000 images".
  ProgressMeter(std::string verb, Index total, std::string things);
  ~ProgressMeter();

  // Updates the progress. It also lets an interrupt end the task.
  void reach(Index done);

 private:
  const std::string verb_, things_;
  const Index total_;
  const bool is_terminal_;
  const Stopwatch watch_;
  double next_seconds_ = 1;
};

}  // namespace base
}  // namespace learner
