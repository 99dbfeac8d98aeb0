#include "base/terminal.hpp"

#include <fmt/format.h>
#include <glog/logging.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/process.hpp"
#include "base/text.hpp"

namespace learner {
inline namespace base {
namespace {

bool is_drawn = false;  // The lock of `stderr` guards it.

void write_to_terminal(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(STDERR_FILENO, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return;
    if (count > 0) bytes.remove_prefix(count);
  }
}

ssize_t erase_and_write(void* /*cookie*/, const char* bytes, std::size_t count) {
  if (std::exchange(is_drawn, false)) write_to_terminal(progress_line_bytes(""));
  write_to_terminal({bytes, count});
  return static_cast<ssize_t>(count);
}

// glog has no hook that runs before it writes, but glibc lets a program replace `stderr`.
FILE* take_over_stderr() {
  FILE* stream = fopencookie(nullptr, "w", {nullptr, erase_and_write, nullptr, nullptr});
  if (stream == nullptr) return nullptr;
  setvbuf(stream, nullptr, _IONBF, 0);
  stderr = stream;
  return stream;
}

constexpr double kLogInterval = 10;

}  // namespace

bool has_progress_line() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string progress_line_bytes(std::string_view text) {
  constexpr std::size_t kUsualColumns = 80;
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  // A line that wraps could not be erased.
  return "\r\033[K" +
         printable(text.substr(0, (size.ws_col > 0 ? size.ws_col : kUsualColumns) - 1));
}

void show_progress_line(std::string_view text) {
  if (!has_progress_line()) return;
  static FILE* const stream = take_over_stderr();
  if (stream == nullptr) return;
  flockfile(stream);
  if (std::exchange(is_drawn, !text.empty()) || is_drawn)
    write_to_terminal(progress_line_bytes(text));
  funlockfile(stream);
}

ProgressMeter::ProgressMeter(std::string verb, Index total, std::string things)
    : verb_(std::move(verb)),
      things_(std::move(things)),
      total_(total),
      is_terminal_(has_progress_line()) {}

void ProgressMeter::reach(Index done) {
  check_interrupt();
  const double seconds = watch_.seconds();
  if (seconds < next_seconds_ || done == 0) return;
  next_seconds_ = seconds + (is_terminal_ ? kSecondsBetweenProgressLines : kLogInterval);
  const double rate = static_cast<double>(done) / seconds;
  const std::string line = fmt::format("{} {} of {} {} ({}%), {:.0f} per second, {} left", verb_,
                                       done, total_, things_, 100 * done / total_, rate,
                                       format_duration(static_cast<double>(total_ - done) / rate));
  LOG_IF(INFO, !is_terminal_) << line;
  if (is_terminal_) show_progress_line(line);
}

ProgressMeter::~ProgressMeter() {
  if (is_terminal_) show_progress_line("");
}

}  // namespace base
}  // namespace learner
