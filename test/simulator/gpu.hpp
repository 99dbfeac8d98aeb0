#pragma once

// The simulated GPUs of this process, and their memory.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/owned.hpp"
#include "simulator/address_space.hpp"

namespace learner::simulator {

// What all the GPUs are: $LEARNER_SIMULATED_MODEL, a name in test/backend/cuda/ or a file like
// those there.
struct GpuModel {
  std::string json;  // In cuDNN's schema.
  std::string name;
  int capability;  // 90 for 9.0.
  int multiprocessors;
  std::size_t memory_bytes;
};
const GpuModel& gpu_model();

// One GPU's memory. The addresses that it hands out are closed to the host, and are never used
// twice, so that a stale pointer is found. The bytes lie elsewhere.
class Gpu : Immovable {
 public:
  explicit Gpu(int number);

  // Null if the memory is used up. The bytes are NaNs in every floating-point type.
  void* allocate(std::size_t bytes);
  void free(void* address, std::string_view call);
  // Memory that a library takes for itself. False if there is not that much.
  bool take(std::size_t bytes);
  void give_back(std::size_t bytes) { free_bytes_ += bytes; }
  std::size_t free_bytes() const { return free_bytes_; }

  // Where the bytes of a range lie. It fails unless they are within one of this GPU's allocations.
  std::byte* reach(const void* address, std::size_t bytes, std::size_t alignment,
                   std::string_view call, std::string_view what) const;

  const AddressSpace& space() const { return space_; }

  const int number;  // On the host, whatever CUDA_VISIBLE_DEVICES says.

 private:
  void set_ends(std::uint64_t offset, std::size_t bytes, std::uint64_t end);

  std::uint64_t* ends_;
  AddressSpace space_;
  std::uint64_t next_offset_ = AddressSpace::kPageBytes;
  std::map<std::uint64_t, std::size_t> allocations_;  // Sizes by offset.
  std::size_t free_bytes_;
};

// Of $LEARNER_SIMULATED_GPUS, those in CUDA_VISIBLE_DEVICES.
int visible_gpus();
int number_on_host(int ordinal);
// Differs between any two GPUs, also of two hosts. `host_id` replaces the host's name.
std::uint64_t identity_of(int number, const char* host_id = nullptr);

// The calling thread's GPU. CUDA would quietly open GPU 0 for a thread that has not chosen one,
// which among several GPUs is a failure here.
void choose_gpu(int ordinal);
int current_ordinal(std::string_view call);
Gpu& current_gpu(std::string_view call);

// The GPU in whose addresses this one lies, or null for the host's.
Gpu* owner_of(const void* address);

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes);

// Pinned memory is closed to the host once it is freed.
void* allocate_pinned(std::size_t bytes);
void free_pinned(void* address, std::string_view call);
// It fails for a range that is only partly pinned.
bool is_pinned(const void* address, std::size_t bytes, std::string_view call);

}  // namespace learner::simulator
