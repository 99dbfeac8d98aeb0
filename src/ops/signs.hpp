#pragma once

// Which side of a ReLU each value took, as one bit. Rows are whole bytes, so that no two threads
// write the same byte: a CPU thread takes whole rows, and a GPU thread a whole Pack.

#include "ops/lanes.hpp"

namespace learner::ops {

constexpr Index kSignsInByte = 8;
static_assert(kPackLanes == kSignsInByte);

// Bit i is set if lane i is above zero.
template <class V>
LEARNER_KERNEL unsigned positive_lanes(V value) {
  if constexpr (kLanes<V> == 1) {
    return value > 0 ? 1 : 0;
  } else {
#if defined(__AVX__) && !defined(__CUDACC__)
    using Eight = Vector<float, 8>;
    if constexpr (kLanes<V> % 8 == 0 && !std::is_same_v<V, Pack>) {
      const auto mask = value > 0.0F;
      Eight parts[kLanes<V> / 8];
      std::memcpy(parts, &mask, sizeof(parts));
      unsigned bits = 0;
      for (int i = 0; i < kLanes<V> / 8; ++i) bits |= __builtin_ia32_movmskps256(parts[i]) << 8 * i;
      return bits;
    }
#endif
    unsigned bits = 0;
    for (int lane = 0; lane < kLanes<V>; ++lane) bits |= (value[lane] > 0 ? 1U : 0U) << lane;
    return bits;
  }
}

// `index` counts values. A thread writes a byte's signs in order.
template <class V>
LEARNER_KERNEL void store_signs(std::uint8_t* signs, Index index, V value) {
  const unsigned bits = positive_lanes(value);
  std::uint8_t* byte = signs + (index >> 3);
  if constexpr (kLanes<V> < kSignsInByte) {
    const int shift = static_cast<int>(index & 7);
    *byte = static_cast<std::uint8_t>((shift == 0 ? 0 : *byte) | bits << shift);
  } else {
    for (int i = 0; i < kLanes<V> / 8; ++i) byte[i] = static_cast<std::uint8_t>(bits >> 8 * i);
  }
}

// Values that are above zero where the stored ones were.
template <class V>
LEARNER_KERNEL V load_signs(const std::uint8_t* signs, Index index) {
  const std::uint8_t* byte = signs + (index >> 3);
  int bits = byte[0];
  if constexpr (kLanes<V> < kSignsInByte) bits >>= index & 7;
  if constexpr (kLanes < V >> kSignsInByte) bits |= byte[1] << 8;
#ifndef __CUDACC__
  if constexpr (kLanes < V >> 1 && !std::is_same_v<V, Pack>) {
    Vector<std::int32_t, kLanes<V>> own_bit;
    for (int lane = 0; lane < kLanes<V>; ++lane) own_bit[lane] = 1 << lane;
    return __builtin_convertvector(own_bit & bits, V);
  }
#endif
  return by_lane<V>([&](int lane) { return static_cast<float>(bits >> lane & 1); });
}

}  // namespace learner::ops
