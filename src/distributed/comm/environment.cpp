#include "distributed/comm/environment.hpp"
#include "distributed/comm/world.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace learner::distributed {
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

constexpr std::size_t kAmpleSharedMemory = std::size_t{512} << 20;

// Open MPI 4 calls its shared-memory transport vader, and 5 calls it sm.
void set_shared_memory_option(const std::string& name, const std::string& value) {
  const std::string in_4 = "OMPI_MCA_btl_vader_" + name;
  const std::string in_5 = "OMPI_MCA_btl_sm_" + name;
  if (std::getenv(in_4.c_str()) != nullptr || std::getenv(in_5.c_str()) != nullptr) return;
  for (const std::string& variable : {in_4, in_5}) setenv(variable.c_str(), value.c_str(), 0);
}

// A container's filter of system calls may forbid it, even between a process and itself.
bool can_read_other_processes() {
  char byte = 0;
  const iovec place{&byte, 1};
  return process_vm_readv(getpid(), &place, 1, &place, 1, 0) == 1;
}

}  // namespace

LaunchedPlace launched_place() {
  const auto number = [](std::initializer_list<const char*> names, int otherwise) {
    for (const char* name : names) {
      // Slurm writes "4(x2)" for two hosts of four ranks.
      if (const char* value = std::getenv(name))
        return static_cast<int>(std::strtol(value, nullptr, 10));
    }
    return otherwise;
  };
  if (!World::has_launcher()) return {0, 1, 0, 1};
  return {number({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}, 0),
          number({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, 1),
          number({"OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}, 0),
          std::max(number({"OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"}, 1), 1)};
}

bool is_supervised() { return std::getenv(kNoticeVariable) != nullptr; }

void send_notice(Notice notice, std::string_view text) {
  const char* mark = std::getenv(kNoticeVariable);
  if (mark == nullptr) return;
  std::fputs(fmt::format("{}{}{}\n", mark, static_cast<int>(notice), text).c_str(), stderr);
}

std::optional<HeardNotice> extract_notice(std::string& log, const std::string& mark) {
  const std::size_t start = log.find(mark);
  if (start == std::string::npos) return std::nullopt;
  const std::size_t digit = start + mark.size();
  const std::size_t end = log.find('\n', digit + 1);
  if (end == std::string::npos) return std::nullopt;
  HeardNotice heard{static_cast<Notice>(log[digit] - '0'), log.substr(digit + 1, end - digit - 1)};
  log.erase(start, end + 1 - start);
  return heard;
}

void end_launcher_within(double seconds) {
  const pid_t launcher = getppid();
  if (!is_this_jobs_launcher(launcher)) return;
  // Unlike a pid, this handle can never refer to another process.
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

bool has_little_shared_memory() {
  struct statvfs memory {};
  return statvfs("/dev/shm", &memory) == 0 && memory.f_blocks > 0 &&
         memory.f_blocks * memory.f_frsize < kAmpleSharedMemory;
}

void adapt_to_container() {
  if (has_little_shared_memory()) {
    std::error_code error;
    const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
    if (!error) set_shared_memory_option("backing_directory", folder);
  }
  if (!can_read_other_processes()) {
    setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);
    setenv("OMPI_MCA_smsc", "^cma", 0);
  }
}

}  // namespace learner::distributed
