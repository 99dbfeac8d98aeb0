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

// The C library of RHEL 8 has no names for these.
constexpr int kPidfdSendSignal = 424;
constexpr int kPidfdOpen = 434;
constexpr int kMostDescriptors = 1 << 16;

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
  const auto handle = static_cast<int>(syscall(kPidfdOpen, launcher, 0));
  // fork() would run handlers that take locks.
  if (handle < 0 || syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) != 0) return;
  setsid();  // The launcher kills the rank's process group.
  dup2(handle, 0);
  for (int descriptor = 1; descriptor < kMostDescriptors; ++descriptor) close(descriptor);
  pollfd end{.fd = 0, .events = POLLIN, .revents = 0};
  if (poll(&end, 1, static_cast<int>(1000 * seconds)) == 0)
    syscall(kPidfdSendSignal, 0, SIGKILL, nullptr, 0);
  _exit(0);
}

}  // namespace learner
