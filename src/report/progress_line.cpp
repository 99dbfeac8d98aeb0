#include "report/progress_line.hpp"

#include <fmt/format.h>

#include <utility>

#include "base/live_line.hpp"
#include "base/text.hpp"

namespace learner {

ProgressLine::~ProgressLine() { show_live_line(""); }

void ProgressLine::reach(Index steps, Index first_sample, double loss) {
  constexpr double kSecondsOfMemory = 5;
  if (!first_steps_) {
    first_steps_ = drawn_steps_ = steps;
    since_first_.restart();
    since_drawn_.restart();
  }
  const double seconds = since_drawn_.seconds();
  if (seconds < kSecondsBetweenLiveLines || steps == drawn_steps_) return;
  since_drawn_.restart();
  const double all_seconds = since_first_.seconds();
  const double latest = seconds / static_cast<double>(steps - std::exchange(drawn_steps_, steps));
  step_seconds_ +=
      (latest - step_seconds_) * std::min(seconds / std::min(all_seconds, kSecondsOfMemory), 1.0);
  // The mean of the whole run allows for the tests and snapshots that are to come.
  const double left = all_seconds / static_cast<double>(steps - *first_steps_) *
                      static_cast<double>(last_step_ - steps);
  const double samples = static_cast<double>(first_sample) + samples_per_step_;
  line_ = fmt::format("step {}/{}{}  loss {:.4g}  {:.0f} images/s  {} left", steps, last_step_,
                      records_ ? fmt::format("  epoch {:.2f}", samples / *records_) : "", loss,
                      samples_per_step_ / step_seconds_, format_duration(left));
  show_live_line(line_);
}

void ProgressLine::show_testing() const {
  show_live_line(line_.empty() ? "testing" : line_ + "  testing");
}

}  // namespace learner
