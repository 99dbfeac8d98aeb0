#include "simulator/gpu.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/files.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "simulator/rules.hpp"

namespace learner::simulator {
namespace {

constexpr int kGarbage = 0xff;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr std::uint64_t kPageBytes = AddressSpace::kPageBytes;

void* map_pages(std::size_t bytes, int protection, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0);
  void* start = mmap(at, bytes, protection, flags, -1, 0);
  require(start != MAP_FAILED, "mmap", "{}", system_error_text());
  return start;
}

// Private copies of one file of garbage, so that pages which nothing writes cost no time.
void map_garbage(unsigned char* at, std::size_t bytes) {
  constexpr std::size_t kFileBytes = std::size_t{2} << 20;
  static const int file = [] {
    const int made = memfd_create("garbage", MFD_CLOEXEC);
    const std::string garbage(kFileBytes, static_cast<char>(kGarbage));
    require(write(made, garbage.data(), kFileBytes) == kFileBytes, "write", "{}",
            system_error_text());
    return made;
  }();
  for (std::size_t done = 0; done < bytes; done += kFileBytes) {
    void* start = mmap(at + done, std::min(kFileBytes, bytes - done), kReadWrite,
                       MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, file, 0);
    require(start != MAP_FAILED, "mmap", "{}", system_error_text());
  }
}

std::uint64_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

GpuModel read_model() {
  const std::string name = setting("MODEL", "h100");
  const Path file =
      name.ends_with(".json") ? Path(name) : Path(LEARNER_GPU_MODELS) / (name + ".json");
  require(exists(file), "LEARNER_SIMULATED_MODEL", "there is no {}", file.string());
  const std::string json = read_file(file);
  const auto keys = nlohmann::json::parse(json);
  // Under a name of its own, nothing that is remembered of it can apply to a real GPU.
  return {json, "Simulated " + keys.at("deviceName").get<std::string>(),
          keys.at("deviceVer").get<int>() / 10, keys.at("multiProcessorCount"),
          keys.at("totalGlobalMem")};
}

// As in CUDA, the list ends before its first entry that names no GPU.
const std::vector<int>& visible_numbers() {
  static const std::vector<int> numbers = [] {
    std::vector<int> all(setting("GPUS", 1));
    std::iota(all.begin(), all.end(), 0);
    const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
    if (listed == nullptr) return all;
    std::vector<int> chosen;
    for (const std::string& word : split(listed, ',')) {
      const Index number = parse_integer(word).value_or(-1);
      if (number < 0 || number >= std::ssize(all)) break;
      chosen.push_back(static_cast<int>(number));
    }
    return chosen;
  }();
  return numbers;
}

// These outlive the program's static objects, which may still free memory.
auto& opened = *new std::map<int, Gpu>;
auto& pinned = *new std::map<std::uint64_t, std::size_t>;

thread_local int chosen_ordinal = -1;

}  // namespace

const GpuModel& gpu_model() {
  static const GpuModel model = read_model();
  return model;
}

Gpu::Gpu(int number)
    : number(number),
      ends_(static_cast<std::uint64_t*>(
          map_pages(AddressSpace::kBytes / kPageBytes * sizeof(std::uint64_t), kReadWrite))),
      space_{number_of(map_pages(AddressSpace::kBytes, PROT_NONE)),
             static_cast<unsigned char*>(map_pages(AddressSpace::kBytes, PROT_NONE)), ends_},
      free_bytes_(gpu_model().memory_bytes) {}

bool Gpu::take(std::size_t bytes) {
  if (bytes > free_bytes_) return false;
  free_bytes_ -= bytes;
  return true;
}

void Gpu::set_ends(std::uint64_t offset, std::size_t bytes, std::uint64_t end) {
  std::fill_n(ends_ + offset / kPageBytes, divide_up<std::uint64_t>(bytes, kPageBytes), end);
}

void* Gpu::allocate(std::size_t bytes) {
  if (!take(bytes)) return nullptr;
  const std::uint64_t offset = next_offset_;
  next_offset_ += round_up<std::uint64_t>(bytes, kPageBytes) + kPageBytes;
  require(next_offset_ <= AddressSpace::kBytes, "cudaMalloc",
          "the simulation has no more addresses");
  map_garbage(space_.storage + offset, bytes);
  allocations_[offset] = bytes;
  set_ends(offset, bytes, offset + bytes);
  return reinterpret_cast<void*>(space_.first + offset);  // NOLINT(performance-no-int-to-ptr)
}

void Gpu::free(void* address, std::string_view call) {
  const auto found = allocations_.find(number_of(address) - space_.first);
  require(found != allocations_.end(), call, "{} is not the start of an allocation", address);
  const auto [offset, bytes] = *found;
  allocations_.erase(found);
  set_ends(offset, bytes, 0);
  map_pages(bytes, PROT_NONE, space_.storage + offset);
  give_back(bytes);
}

std::byte* Gpu::reach(const void* address, std::size_t bytes, std::size_t alignment,
                      std::string_view call, std::string_view what) const {
  const Gpu* owner = owner_of(address);
  require(owner != nullptr, call, "{} ({}) is not in device memory", what, address);
  require(owner == this, call, "{} is on GPU {}, and the work on GPU {}", what, owner->number,
          number);
  require(space_.holds(number_of(address), bytes), call,
          "{} ({} bytes at {}) is not within an allocation", what, bytes, address);
  require(number_of(address) % alignment == 0, call, "{} ({}) is not aligned to {} bytes", what,
          address, alignment);
  return reinterpret_cast<std::byte*>(space_.bytes_at(number_of(address)));
}

int visible_gpus() { return static_cast<int>(visible_numbers().size()); }

int number_on_host(int ordinal) { return visible_numbers().at(ordinal); }

std::uint64_t identity_of(int number, const char* host_id) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return checksum(fmt::format("{} {}", host_id != nullptr ? host_id : host.data(), number));
}

void choose_gpu(int ordinal) { chosen_ordinal = ordinal; }

int current_ordinal(std::string_view call) {
  require(chosen_ordinal >= 0 || visible_gpus() == 1, call,
          "this thread has not called cudaSetDevice");
  return std::max(chosen_ordinal, 0);
}

Gpu& current_gpu(std::string_view call) {
  const int number = number_on_host(current_ordinal(call));
  return opened.try_emplace(number, number).first->second;
}

Gpu* owner_of(const void* address) {
  for (auto& [number, gpu] : opened) {
    if (number_of(address) - gpu.space().first < AddressSpace::kBytes) return &gpu;
  }
  return nullptr;
}

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  return std::max(number_of(a), number_of(b)) <
         std::min(number_of(a) + a_bytes, number_of(b) + b_bytes);
}

void* allocate_pinned(std::size_t bytes) {
  void* start = std::memset(map_pages(bytes, kReadWrite), kGarbage, bytes);
  pinned[number_of(start)] = bytes;
  return start;
}

void free_pinned(void* address, std::string_view call) {
  const auto found = pinned.find(number_of(address));
  require(found != pinned.end(), call, "{} is not the start of pinned memory", address);
  map_pages(found->second, PROT_NONE, address);
  pinned.erase(found);
}

bool is_pinned(const void* address, std::size_t bytes, std::string_view call) {
  const auto after = pinned.upper_bound(number_of(address));
  if (after == pinned.begin()) return false;
  const std::uint64_t end = std::prev(after)->first + std::prev(after)->second;
  if (number_of(address) >= end) return false;
  require(number_of(address) + bytes <= end, call, "{} bytes at {} pass the end of pinned memory",
          bytes, address);
  return true;
}

}  // namespace learner::simulator
