#pragma once

#include <cstdint>
#include <cstring>

#include "base/host_device.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#endif

namespace learner::ops {

// The upper half of a float.
enum class Bf16 : std::uint16_t {};

template <class To, class From>
LEARNER_KERNEL To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// To the nearest, and to the even one of two. Adding to a NaN could make it a number.
template <class Bits>
LEARNER_KERNEL Bits rounded_upper_half(Bits bits) {
  const Bits upper = bits >> 16;
  return (bits & 0x7fffffffU) > 0x7f800000U ? upper | 0x40U : (bits + 0x7fffU + (upper & 1U)) >> 16;
}

LEARNER_KERNEL Bf16 to_bf16(float value) {
#ifdef __CUDA_ARCH__
  return static_cast<Bf16>(__bfloat16_as_ushort(__float2bfloat16_rn(value)));
#else
  return static_cast<Bf16>(rounded_upper_half(same_bits<std::uint32_t>(value)));
#endif
}

LEARNER_KERNEL float to_float(Bf16 value) {
  return same_bits<float>(static_cast<std::uint32_t>(value) << 16);
}

}  // namespace learner::ops
