#include "distributed/comm/shared_memory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>

namespace learner::distributed {
namespace {

struct SharedFiles {
  struct File {
    std::size_t bytes;
    int descriptor;
    std::uint64_t inode;
  };

  std::mutex mutex;
  std::map<const std::byte*, File> by_address;
};

// A global of the program's may free its memory after this would be destroyed.
SharedFiles& shared_files() {
  static auto& files = *new SharedFiles;
  return files;
}

// Exceeding the limit on a file's size would raise a signal.
int make_anonymous_file(std::size_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes > limit.rlim_cur) return -1;
  const int descriptor = memfd_create("gradients", MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, static_cast<off_t>(bytes)) == 0) return descriptor;
  close(descriptor);
  return -1;
}

// The same number may name another process here, so the file must prove its identity.
std::shared_ptr<const std::byte> map_file_of(const SharedPlace& place) {
  const std::string path = fmt::format("/proc/{}/fd/{}", place.process, place.descriptor);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_ino != place.inode)
    return nullptr;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  const auto bytes = static_cast<std::size_t>(status.st_size);
  void* memory = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
  close(descriptor);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<const std::byte*>(memory),
          [=](const std::byte* /*start*/) { munmap(memory, bytes); }};
}

}  // namespace

std::byte* map_memory(std::size_t bytes, bool is_shared) {
  const int descriptor = is_shared ? make_anonymous_file(bytes) : -1;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) {
    if (descriptor >= 0) close(descriptor);
    return nullptr;
  }
  auto* start = static_cast<std::byte*>(memory);
  if (descriptor >= 0) {
    struct stat status {};
    fstat(descriptor, &status);
    const std::lock_guard lock(shared_files().mutex);
    shared_files().by_address[start] = {bytes, descriptor, status.st_ino};
  }
  return start;
}

void unmap_memory(std::byte* memory, std::size_t bytes) {
  const std::lock_guard lock(shared_files().mutex);
  if (const auto file = shared_files().by_address.extract(memory)) close(file.mapped().descriptor);
  munmap(memory, bytes);
}

SharedPlace shared_place(const std::byte* address) {
  const std::lock_guard lock(shared_files().mutex);
  const auto after = shared_files().by_address.upper_bound(address);
  if (after == shared_files().by_address.begin()) return {};
  const auto& [start, file] = *std::prev(after);
  if (address >= start + file.bytes) return {};
  return {getpid(), file.descriptor, file.inode, static_cast<std::uint64_t>(address - start)};
}

const std::byte* NeighbourMemory::find(int rank, const SharedPlace& place) {
  if (place.descriptor < 0) return nullptr;
  Mapping& mapping = mappings_[rank];
  if (mapping.inode != place.inode) mapping = {place.inode, map_file_of(place)};
  return mapping.bytes ? mapping.bytes.get() + place.offset : nullptr;
}

}  // namespace learner::distributed
