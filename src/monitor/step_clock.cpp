#include "monitor/step_clock.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/resources.hpp"
#include "base/terminal.hpp"
#include "base/text.hpp"
#include "distributed/comm/environment.hpp"

namespace learner::monitor {
namespace {

// Under `learner launch`, the terminal is that program's.
void show_progress(std::string_view line) {
  distributed::send_notice(distributed::Notice::progress_line, line);
  show_progress_line(line);
}

}  // namespace

StepClock::Reading StepClock::read() const {
  const backend::TimeLedger ledger = device_.time_ledger();
  return {.wall = watch_.seconds(),
          .compute = 1e-9 * static_cast<double>(ledger.compute),
          .exchange = 1e-9 * static_cast<double>(ledger.exchange),
          .loading = net_.seconds_waited_for_batches(),
          .queued = seconds_queued_for_processor(),
          .processor = static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
}

void StepClock::count_step() {
  if (!since_) since_ = read();
  ++steps_;
}

void StepClock::pause() {
  if (!since_) return;
  const Reading now = read();
  for (const auto part : {&Reading::wall, &Reading::compute, &Reading::exchange, &Reading::loading,
                          &Reading::queued, &Reading::processor})
    sum_.*part += now.*part - *since_.*part;
  since_.reset();
}

RankLoad StepClock::take() {
  pause();
  const Reading sum = std::exchange(sum_, {});
  const auto steps = static_cast<double>(std::max<Index>(std::exchange(steps_, 0), 1));
  // The host of a GPU also waits for batches while the GPU has work, which costs nothing.
  const double data = std::clamp(sum.wall - sum.compute - sum.exchange, 0.0, sum.loading);
  return {.times = {.data = data / steps,
                    .compute = std::max(sum.wall - data - sum.exchange, 0.0) / steps,
                    .communication = sum.exchange / steps},
          .queued = sum.queued / steps,
          .processor = sum.processor / steps};
}

ProgressLine::~ProgressLine() { show_progress(""); }

void ProgressLine::reach(Index steps, Index first_sample, double loss) {
  constexpr double kSecondsOfMemory = 5;
  if (!first_steps_) {
    first_steps_ = drawn_steps_ = steps;
    since_first_.restart();
    since_drawn_.restart();
  }
  const double seconds = since_drawn_.seconds();
  if (seconds < kSecondsBetweenProgressLines || steps == drawn_steps_) return;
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
  show_progress(line_);
}

void ProgressLine::show_testing() const {
  show_progress(line_.empty() ? "testing" : line_ + "  testing");
}

}  // namespace learner::monitor
