#include "comm/launcher.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>

namespace learner {
namespace {

// Open MPI 5's daemon may also serve other jobs, unless it was mpirun that started it.
bool is_this_jobs_launcher(pid_t process) {
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", process)) >> name;
  const char* job = std::getenv("PMIX_NAMESPACE");
  if (name == "prted") return job != nullptr && std::string_view(job).starts_with("prterun");
  return name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" ||
         name == "orted" || name == "prterun";
}

}  // namespace

void end_launcher_within(double seconds) {
  const pid_t launcher = getppid();
  if (!is_this_jobs_launcher(launcher)) return;
  // Unlike its number, this never comes to mean another process.
  const auto handle = static_cast<int>(syscall(SYS_pidfd_open, launcher, 0));
  if (handle < 0 || _Fork() != 0) return;
  setsid();  // The launcher kills the rank's process group.
  dup2(handle, 0);
  closefrom(1);
  pollfd end{.fd = 0, .events = POLLIN, .revents = 0};
  if (poll(&end, 1, static_cast<int>(1000 * seconds)) == 0)
    syscall(SYS_pidfd_send_signal, 0, SIGKILL, nullptr, 0);
  _exit(0);
}

}  // namespace learner
