#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "base/shape.hpp"

namespace learner {
inline namespace base {

// Counter-based random numbers. Each number is a pure function of a key and an index, so it does
// not depend on which rank, thread or device computes it. The generator is SplitMix64.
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

// A random order of the numbers below `size`. It holds no table, so any rank can ask for any
// position: a Feistel network permutes a power of two, and is repeated until it lands in range.
class Permutation {
 public:
  Permutation(Index size, const Random& random)
      : size_(size),
        // Halves with fewer bits would give some orders of a few items more often than others.
        half_bits_(std::max(4, divide_up<int>(std::bit_width<std::uint64_t>(size), 2))),
        random_(random) {}

  Index operator[](Index position) const {
    do {
      position = scramble(position);
    } while (position >= size_);
    return position;
  }

 private:
  static constexpr std::uint64_t kRounds = 8;

  Index scramble(Index number) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    std::uint64_t left = number >> half_bits_;
    std::uint64_t right = number & mask;
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      left ^= random_.bits(right * kRounds + round) & mask;
      std::swap(left, right);
    }
    return static_cast<Index>(left << half_bits_ | right);
  }

  Index size_;
  int half_bits_;
  Random random_;
};

}  // namespace base
}  // namespace learner
