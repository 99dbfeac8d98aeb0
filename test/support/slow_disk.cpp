// Preloaded into a program, it makes each sync of a file take a second longer, and a read of a file
// with the sticky bit hang.

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

mode_t mode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? status.st_mode : 0;
}

}  // namespace

extern "C" int fsync(int fd) {
  // A signal cuts only one of these short.
  for (int i = 0; i < 100 && S_ISREG(mode_of(fd)); ++i) usleep(10'000);
  return static_cast<int>(syscall(SYS_fsync, fd));
}

extern "C" ssize_t pread(int fd, void* buf, size_t nbytes, off_t offset) {
  while ((mode_of(fd) & S_ISVTX) != 0) sleep(1);
  return syscall(SYS_pread64, fd, buf, nbytes, offset);
}
