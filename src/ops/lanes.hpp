#pragma once

// The vocabulary of functors. A functor that is a template over V works on adjacent columns at
// once: V is `float` on a GPU and at the end of a row, and a vector of floats elsewhere on a CPU.

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/host_device.hpp"
#include "base/shape.hpp"

namespace learner::ops {

template <class V>
constexpr int kLanes = sizeof(V) / sizeof(std::int32_t);

#ifndef __CUDACC__
// N values of T, in one register where the processor has one that wide.
template <class T, int N>
using Vector [[gnu::vector_size(sizeof(T) * N)]] = T;
#endif

template <class V>
LEARNER_KERNEL V splat(float value) {
  return value - V{};
}

template <class Mask, class V>
LEARNER_KERNEL V select(Mask mask, V chosen, V otherwise) {
  return mask ? chosen : otherwise;
}

template <class V>
LEARNER_KERNEL V load(const float* from) {
  if constexpr (kLanes<V> == 1) {
    return *from;
  } else {
    V value;
    std::memcpy(&value, from, sizeof(V));
    return value;
  }
}

template <class V>
LEARNER_KERNEL void store(float* to, V value) {
  if constexpr (kLanes<V> == 1) {
    *to = value;
  } else {
    std::memcpy(to, &value, sizeof(V));
  }
}

// Loads row[column...], with zeros for the columns outside [0, columns).
template <class V>
LEARNER_KERNEL V load_padded(const float* row, Index column, Index columns) {
  if (column >= 0 && column + kLanes<V> <= columns) return load<V>(row + column);
  V value{};
  if constexpr (kLanes < V >> 1) {
    for (int lane = 0; lane < kLanes<V>; ++lane) {
      if (column + lane >= 0 && column + lane < columns) value[lane] = row[column + lane];
    }
  }
  return value;
}

#ifndef __CUDACC__

template <class V>
LEARNER_KERNEL V load(const std::uint8_t* from) {
  if constexpr (kLanes<V> == 1) {
    return *from;
  } else {
    Vector<std::int32_t, kLanes<V>> wide;
    for (int lane = 0; lane < kLanes<V>; ++lane) wide[lane] = from[lane];
    return __builtin_convertvector(wide, V);
  }
}

template <class V>
LEARNER_KERNEL void store(std::uint8_t* to, V value) {
  if constexpr (kLanes<V> == 1) {
    *to = static_cast<std::uint8_t>(value);
  } else {
    // g++ vectorises a conversion only if it at most halves the width.
    const auto words = __builtin_convertvector(value, Vector<std::int32_t, kLanes<V>>);
    const auto halves = __builtin_convertvector(words, Vector<std::uint16_t, kLanes<V>>);
    const auto bytes = __builtin_convertvector(halves, Vector<std::uint8_t, kLanes<V>>);
    std::memcpy(to, &bytes, sizeof(bytes));
  }
}

#else

template <class V>
LEARNER_KERNEL V load(const std::uint8_t* from) {
  return *from;
}

LEARNER_KERNEL void store(std::uint8_t* to, float value) { *to = static_cast<std::uint8_t>(value); }

#endif

}  // namespace learner::ops
