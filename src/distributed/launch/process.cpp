#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <functional>

#include "base/concurrency.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "distributed/launch/mpirun.hpp"

namespace learner::distributed::launch {
namespace {

// mpirun needs a few seconds to stop its daemons.
constexpr double kSecondsToStop = 5;

void drop_input() { dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO); }

// `prepare` runs in the child.
pid_t start(const CommandWords& command, const std::function<void()>& prepare) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  const std::string complaint = fmt::format("error: cannot run {}\n", command.front());
  const pid_t child = fork();
  if (child < 0) fail("cannot start {}: {}", command.front(), system_error_text());
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  prepare();
  execvp(words.front(), words.data());
  std::ignore = write(STDERR_FILENO, complaint.data(), complaint.size());
  _exit(1);
}

bool needs_no_quotes(const std::string& word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=:,./@%").find(c) != std::string::npos;
  });
}

}  // namespace

std::optional<Path> find_on_path(const std::string& program) {
  const char* folders = std::getenv("PATH");
  for (const Path folder : split(folders == nullptr ? "" : folders, ':')) {
    if (access((folder / program).c_str(), X_OK) == 0) return folder / program;
  }
  return std::nullopt;
}

pid_t start_in_own_session(const CommandWords& command, int log) {
  return start(command, [log] {
    setsid();
    // Outside job control, it would take keys that are meant for the shell.
    if (isatty(STDIN_FILENO) != 0) drop_input();
    dup2(log, STDERR_FILENO);
    std::signal(SIGPIPE, SIG_DFL);
  });
}

void kill_session(pid_t leader) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const auto process =
        static_cast<pid_t>(parse_integer(entry.path().filename().string()).value_or(0));
    if (process > 0 && getsid(process) == leader) kill(process, SIGKILL);
  }
}

Captured run_captured(const CommandWords& command, double seconds) {
  std::signal(SIGCHLD, SIG_DFL);
  // A file never fills, and needs no end: an ssh that mpirun leaves behind would hold a pipe open.
  const int output = memfd_create("output", MFD_CLOEXEC);
  if (output < 0) fail("cannot start {}: {}", command.front(), system_error_text());
  fcntl(output, F_SETFL, O_APPEND);
  const pid_t child = start(command, [output] {
    drop_input();
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(output, stream);
  });
  int status = 0;
  const auto has_ended = [&] { return waitpid(child, &status, WNOHANG) != 0; };
  const bool is_in_time = poll_until(seconds, has_ended);
  if (!is_in_time) {
    kill(child, SIGTERM);
    if (!poll_until(kSecondsToStop, has_ended)) kill(child, SIGKILL);
  }
  std::string text(lseek(output, 0, SEEK_END), '\0');
  text.resize(std::max<ssize_t>(pread(output, text.data(), text.size(), 0), 0));
  close(output);
  if (!is_in_time)
    text = fmt::format("no answer in {:g} seconds. {}", seconds, text.substr(0, text.find('\n')));
  return {is_in_time && status == 0, std::move(text)};
}

std::string quote_for_shell(const CommandWords& command) {
  std::vector<std::string> words;
  for (const std::string& word : command) {
    std::string quoted = "'";
    for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
    words.push_back(needs_no_quotes(word) ? word : quoted + "'");
  }
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace learner::distributed::launch
