#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace learner {

// An IEEE half-precision float, on the host.
struct Half {
  // Rounds to nearest, ties to even. What is too large becomes infinite.
  static Half of(float value) {
    const float size = std::abs(value);
    const std::uint32_t rebiased = std::bit_cast<std::uint32_t>(size) - kBiasGap;
    std::uint32_t bits = (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
    if (size < 0x1p-14F) bits = static_cast<std::uint32_t>(std::lrint(size * 0x1p24F));
    if (!(size < 65520)) bits = std::isnan(size) ? 0x7fff : kInfinity;
    return {static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0))};
  }

  explicit operator float() const {
    const std::uint32_t rest = bits & 0x7fff;
    float size = rest < 0x400 ? static_cast<float>(rest) * 0x1p-24F
                              : std::bit_cast<float>((rest << 13) + kBiasGap);
    if (rest >= kInfinity) size = rest == kInfinity ? INFINITY : NAN;
    return bits >> 15 == 0 ? size : -size;
  }

  static constexpr std::uint32_t kInfinity = 0x7c00;
  // Between the exponents of the two formats, at its place in a float.
  static constexpr std::uint32_t kBiasGap = (127 - 15) << 23;

  std::uint16_t bits;
};

// A bfloat16 in a file: the upper half of a float.
struct BrainHalf {
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

}  // namespace learner
