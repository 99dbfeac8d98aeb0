#pragma once

#include <algorithm>
#include <bit>

#include "base/random.hpp"
#include "base/shape.hpp"

namespace learner {

// A random order of the numbers below `size`. It holds no table, so any rank can ask for any
// position: a Feistel network permutes a power of two, and is repeated until it lands in range.
class Permutation {
 public:
  Permutation(Index size, const Random& random)
      : size_(size),
        // Narrower halves would give some orders of a few items more often than others.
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

}  // namespace learner
