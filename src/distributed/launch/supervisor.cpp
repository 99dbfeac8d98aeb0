#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstring>
#include <random>
#include <utility>

#include "base/concurrency.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/terminal.hpp"
#include "base/text.hpp"
#include "distributed/comm/environment.hpp"
#include "distributed/launch/mpirun.hpp"

namespace learner::distributed::launch {
namespace {

constexpr int kPollMilliseconds = 20;
// mpirun needs two seconds to end its ranks, and waits for ever for a host that is cut off.
constexpr double kSecondsToEnd = 3.5;
constexpr double kSecondsToStart = 5;
constexpr std::size_t kMostBacklogBytes = std::size_t{64} << 20;

std::atomic<bool> wants_quit = false;
std::atomic<bool> wants_suspension = false;

class Supervisor : Immovable {
 public:
  Supervisor(const CommandWords& mpirun, double stall_timeout) : stall_timeout_(stall_timeout) {
    if (pipe2(pipe_.data(), O_CLOEXEC) != 0)
      fail("cannot start {}: {}", mpirun.front(), system_error_text());
    fcntl(pipe_[0], F_SETFL, O_NONBLOCK);
    child_ = start_in_own_session(mpirun, pipe_[1]);
  }
  ~Supervisor() {
    for (const int end : pipe_) close(end);
  }

  Outcome run() {
    int status = 0;
    while (waitpid(child_, &status, WNOHANG) == 0) {
      read_log(kPollMilliseconds);
      write_what_fits();
      relay_signals();
      if (!has_started_ && since_start_.seconds() > stall_timeout_ + kSecondsToStart)
        end(fmt::format("mpirun has not started the ranks in {:g} seconds (--stall_timeout)",
                        stall_timeout_));
      if (since_end_ && since_end_->seconds() > kSecondsToEnd) kill(child_, SIGKILL);
    }
    if (status != 0) kill_session(child_);
    while (read_log(0)) {
    }
    draw("");
    std::fwrite(backlog_.data(), 1, backlog_.size(), stderr);
    if (WIFSIGNALED(status) && !since_end_)
      print_error(fmt::format("mpirun was killed by a signal: {}", strsignal(WTERMSIG(status))));
    const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
    outcome_.status = code == 0 || code == 2 ? code : 1;
    outcome_.is_final = outcome_.is_final || code == 0;
    return outcome_;
  }

 private:
  // Returns whether there was any.
  bool read_log(int milliseconds) {
    pollfd wanted{.fd = pipe_[0], .events = POLLIN, .revents = 0};
    poll(&wanted, 1, milliseconds);
    std::array<char, 1 << 14> bytes{};
    const ssize_t count = read(pipe_[0], bytes.data(), bytes.size());
    if (count > 0) unwritten_.append(bytes.data(), count);
    std::optional<std::string> progress_line;
    while (std::optional<HeardNotice> heard = extract_notice(unwritten_, mark_)) {
      if (heard->notice == Notice::progress_line) progress_line = std::move(heard->text);
      hear(heard->notice);
    }
    // The rest of a line may be the start of a notice.
    const std::size_t whole = count > 0 ? unwritten_.rfind('\n') + 1 : unwritten_.size();
    print(std::string_view(unwritten_).substr(0, whole));
    unwritten_.erase(0, whole);
    if (progress_line) draw(*progress_line);
    return count > 0;
  }

  void print(std::string_view lines) {
    if (lines.empty() || backlog_.size() >= kMostBacklogBytes) return;
    draw("");
    backlog_ += lines;
  }

  void draw(const std::string& progress_line) {
    if (!has_progress_line() || backlog_.size() >= kMostBacklogBytes) return;
    if (std::exchange(is_drawn_, !progress_line.empty()) || is_drawn_)
      backlog_ += progress_line_bytes(progress_line);
  }

  // A reader that pauses must not delay the signals, and one that is gone is no reason to stop.
  void write_what_fits() {
    pollfd wanted{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
    std::size_t done = 0;
    while (done < backlog_.size() && poll(&wanted, 1, 0) > 0) {
      const ssize_t count = write(STDERR_FILENO, &backlog_[done],
                                  std::min<std::size_t>(backlog_.size() - done, PIPE_BUF));
      if (count < 0 && errno == EAGAIN) break;
      done = count < 0 ? backlog_.size() : done + count;
    }
    backlog_.erase(0, done);
  }

  void end(const std::string& reason) {
    if (since_end_) return;
    kill(child_, SIGTERM);
    since_end_.emplace();
    print(fmt::format("error: {}\n", reason));
  }

  void hear(Notice notice) {
    if (notice == Notice::started) has_started_ = true;
    if (notice == Notice::training) is_training_ = true;
    if (notice == Notice::has_none) outcome_.has_snapshot = false;
    if (notice == Notice::has_snapshot) outcome_.has_snapshot = true;
    if (notice == Notice::not_retryable) outcome_.is_final = true;
    if (notice == Notice::ending && !since_end_) since_end_.emplace();
  }

  // mpirun forwards SIGUSR1 and SIGUSR2 at once. The others would make it kill its ranks.
  void relay_signals() {
    const SignalRequests requests = take_signal_requests();
    if (requests.snapshot && is_training_) kill(child_, SIGUSR1);
    if (requests.stop && is_training_) {
      outcome_.is_final = true;
      kill(child_, SIGUSR2);
      print("Stopping after a snapshot; Ctrl-\\ (SIGQUIT) ends the job without one\n");
    }
    if (wants_quit || (requests.stop && !is_training_)) {
      outcome_.is_final = true;
      end("interrupted");
    }
    if (wants_suspension.exchange(false)) {
      kill(child_, SIGTSTP);
      raise(SIGSTOP);
      kill(child_, SIGCONT);
    }
  }

  const std::string mark_ = std::getenv(kNoticeVariable);
  std::array<int, 2> pipe_{};
  pid_t child_ = 0;
  const double stall_timeout_;
  const Stopwatch since_start_;
  std::string unwritten_, backlog_;
  bool is_drawn_ = false;
  bool has_started_ = false;
  bool is_training_ = false;
  std::optional<Stopwatch> since_end_;
  Outcome outcome_;
};

}  // namespace

void ask_for_notices() {
  std::random_device random;
  setenv(kNoticeVariable, fmt::format("notice-{:08x}{:08x}-", random(), random()).c_str(), 1);
}

Outcome supervise(const CommandWords& mpirun, double stall_timeout) {
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the child's status would be lost.
  std::signal(SIGQUIT, [](int /*signal*/) { wants_quit = true; });
  std::signal(SIGTSTP, [](int /*signal*/) { wants_suspension = true; });
  return Supervisor(mpirun, stall_timeout).run();
}

bool pause_unless_stopped(double seconds) {
  return !poll_until(seconds, [] { return wants_quit || take_signal_requests().stop; });
}

}  // namespace learner::distributed::launch
