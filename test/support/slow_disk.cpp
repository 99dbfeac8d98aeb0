// Preloaded into a program, it makes each sync of a file take a second longer.

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" int fsync(int fd) {
  struct stat status {};
  if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) {
    for (int i = 0; i < 100; ++i) usleep(10'000);  // A signal cuts only one of them short.
  }
  return static_cast<int>(syscall(SYS_fsync, fd));
}
