#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "base/owned.hpp"

namespace learner::distributed {

// Memory that the other ranks of a host can read in place. It is an anonymous file, so no limit on
// /dev/shm applies, and nothing stays behind if a rank is killed.

// Like mmap. It returns private memory if the system refuses such a file, and null if it has no
// memory.
std::byte* map_memory(std::size_t bytes, bool is_shared);
void unmap_memory(std::byte* memory, std::size_t bytes);

// How another process finds a place in that memory.
struct SharedPlace {
  std::int32_t process = 0, descriptor = -1;
  std::uint64_t inode = 0, offset = 0;
};

// Its descriptor is -1 if the memory is private.
SharedPlace shared_place(const std::byte* address);

// The memory of other ranks. It keeps the one file of each that was read last.
class NeighbourMemory {
 public:
  // Null if this process may not open the file, as in another container.
  const std::byte* find(int rank, const SharedPlace& place);

 private:
  struct Mapping {
    std::uint64_t inode = 0;
    std::shared_ptr<const std::byte> bytes;
  };

  std::map<int, Mapping> mappings_;
};

}  // namespace learner::distributed
