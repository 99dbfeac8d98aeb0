// Preloaded into mpirun and its ranks, it lets them bind to the sixteen hardware threads of a
// machine that HWLOC_XMLFILE describes. Each process's set is kept in the working folder.

#include <sched.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <string>

namespace {

std::string file_of(pid_t process) {
  return "affinity-" + std::to_string(process != 0 ? process : getpid());
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int sched_setaffinity(pid_t process, std::size_t /*bytes*/, const cpu_set_t* set) {
  std::ofstream(file_of(process)).write(reinterpret_cast<const char*>(set), 2);
  return 0;
}

extern "C" int sched_getaffinity(pid_t process, std::size_t bytes, cpu_set_t* set) {
  std::memset(set, 0, bytes);
  std::memset(set, 0xff, 2);
  std::ifstream(file_of(process)).read(reinterpret_cast<char*>(set), 2);
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
