#pragma once

// Numbers as a file holds them, in the host's byte order.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace learner {

// IEEE's 16 bits.
struct Half {
  explicit operator float() const {
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    float size = exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                               : std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
    if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
    return bits >> 15 == 0 ? size : -size;
  }

  std::uint16_t bits;
};

template <class Stored>
void append_as_floats(const std::string& bytes, std::vector<float>& values) {
  const std::size_t first = values.size();
  const std::size_t count = bytes.size() / sizeof(Stored);
  values.resize(first + count);
  for (std::size_t i = 0; i < count; ++i) {
    Stored stored{};
    std::memcpy(&stored, &bytes[i * sizeof(Stored)], sizeof(Stored));
    values[first + i] = static_cast<float>(stored);
  }
}

}  // namespace learner
