#pragma once

#include <cstdint>

namespace learner::simulator {

// All that a kernel needs to check an address of device memory, and to find its bytes.
struct AddressSpace {
  static constexpr std::uint64_t kBytes = std::uint64_t{1} << 40;
  static constexpr std::uint64_t kPageBytes = 1 << 16;

  bool holds(std::uint64_t address, std::uint64_t bytes) const {
    const std::uint64_t offset = address - first;
    return offset < kBytes && offset + bytes <= ends[offset / kPageBytes];
  }
  unsigned char* bytes_at(std::uint64_t address) const { return storage + (address - first); }

  std::uint64_t first;
  unsigned char* storage;
  // For each page, the offset at which its allocation ends, or 0. Each starts on a page, and has
  // an empty one on either side.
  const std::uint64_t* ends;
};

}  // namespace learner::simulator
