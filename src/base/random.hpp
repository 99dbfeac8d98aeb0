#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "base/host_device.hpp"

namespace learner {

// Counter-based random numbers. A draw is a pure function of a key and an index, so it does not
// depend on which rank, thread or device makes it. The generator is SplitMix64.
class Random {
 public:
  LEARNER_KERNEL explicit Random(std::uint64_t seed) : key_(mix(seed)) {}

  // An independent generator for one layer, sample or purpose.
  LEARNER_KERNEL Random fork(std::uint64_t purpose) const { return Random(bits(purpose)); }

  LEARNER_KERNEL std::uint64_t bits(std::uint64_t index) const {
    return mix(key_ + (index + 1) * 0x9e3779b97f4a7c15ULL);
  }

  // In [0, 1).
  LEARNER_KERNEL float uniform(std::uint64_t index) const { return fraction(bits(index) >> 40); }

  // In [0, bound). The bias is below bound / 2^64.
  LEARNER_KERNEL std::uint64_t below(std::uint64_t index, std::uint64_t bound) const {
    return bits(index) % bound;
  }

  // Mean 0 and deviation 1, by Box and Muller's transform.
  LEARNER_KERNEL float normal(std::uint64_t index) const {
    const std::uint64_t drawn = bits(index);
    const float radius = sqrtf(-2 * logf(1 - fraction(drawn >> 40)));
    return radius * cosf(6.2831853F * fraction(drawn & 0xffffff));
  }

 private:
  LEARNER_KERNEL static std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
  }
  LEARNER_KERNEL static float fraction(std::uint64_t bits24) {
    return static_cast<float>(static_cast<std::int32_t>(bits24)) * 0x1p-24F;
  }

  std::uint64_t key_;
};

// FNV-1a. Resumed runs depend on its values, which std::hash does not promise to keep.
constexpr std::uint64_t stable_hash(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325ULL;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3ULL;
  return hash;
}

}  // namespace learner
