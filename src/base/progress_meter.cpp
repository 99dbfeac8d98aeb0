#include "base/progress_meter.hpp"

#include <fmt/core.h>
#include <glog/logging.h>
#include <unistd.h>

#include <utility>

#include "base/interrupt.hpp"
#include "base/text.hpp"

namespace learner {
namespace {

constexpr double kTerminalInterval = 0.25;
constexpr double kLogInterval = 10;
constexpr const char* kEraseLine = "\r\033[K";

}  // namespace

ProgressMeter::ProgressMeter(std::string verb, Index total, std::string things)
    : verb_(std::move(verb)),
      things_(std::move(things)),
      total_(total),
      is_terminal_(isatty(STDERR_FILENO) == 1) {}

void ProgressMeter::reach(Index done) {
  check_interrupt();
  const double seconds = watch_.seconds();
  if (seconds < next_seconds_ || done == 0) return;
  next_seconds_ = seconds + (is_terminal_ ? kTerminalInterval : kLogInterval);
  const double rate = static_cast<double>(done) / seconds;
  const std::string line = fmt::format("{} {} of {} {} ({}%), {:.0f} a second, {} left", verb_,
                                       done, total_, things_, 100 * done / total_, rate,
                                       format_duration(static_cast<double>(total_ - done) / rate));
  LOG_IF(INFO, !is_terminal_) << line;
  if (is_terminal_) std::fputs((kEraseLine + line).c_str(), stderr);
  is_drawn_ = is_terminal_;
}

void ProgressMeter::clear() {
  if (std::exchange(is_drawn_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace learner
