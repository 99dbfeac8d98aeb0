#include "base/progress_meter.hpp"

#include <fmt/format.h>
#include <glog/logging.h>
#include <utility>

#include "base/interrupt.hpp"
#include "base/live_line.hpp"
#include "base/text.hpp"

namespace learner {
namespace {

constexpr double kLogInterval = 10;

}  // namespace

ProgressMeter::ProgressMeter(std::string verb, Index total, std::string things)
    : verb_(std::move(verb)),
      things_(std::move(things)),
      total_(total),
      is_terminal_(has_live_line()) {}

void ProgressMeter::reach(Index done) {
  check_interrupt();
  const double seconds = watch_.seconds();
  if (seconds < next_seconds_ || done == 0) return;
  next_seconds_ = seconds + (is_terminal_ ? kSecondsBetweenLiveLines : kLogInterval);
  const double rate = static_cast<double>(done) / seconds;
  const std::string line = fmt::format("{} {} of {} {} ({}%), {:.0f} a second, {} left", verb_,
                                       done, total_, things_, 100 * done / total_, rate,
                                       format_duration(static_cast<double>(total_ - done) / rate));
  LOG_IF(INFO, !is_terminal_) << line;
  if (is_terminal_) show_live_line(line);
}

ProgressMeter::~ProgressMeter() {
  if (is_terminal_) show_live_line("");
}

}  // namespace learner
