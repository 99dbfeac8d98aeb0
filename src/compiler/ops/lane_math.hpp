#pragma once

// Functions of V that stay in vector registers; g++ would call libm once for each lane.

#include "compiler/ops/lanes.hpp"

namespace learner::compiler::ops {

LEARNER_KERNEL float square_root(float x) { return sqrtf(x); }
LEARNER_KERNEL float exponential(float x) { return expf(x); }
LEARNER_KERNEL float power_of_two(float x) { return exp2f(x); }
LEARNER_KERNEL float logarithm(float x) { return logf(x); }

LEARNER_KERNEL Pack square_root(Pack x) {
  return by_lane<Pack>([&](int lane) { return sqrtf(x[lane]); });
}
LEARNER_KERNEL Pack exponential(Pack x) {
  return by_lane<Pack>([&](int lane) { return expf(x[lane]); });
}
LEARNER_KERNEL Pack power_of_two(Pack x) {
  return by_lane<Pack>([&](int lane) { return exp2f(x[lane]); });
}
LEARNER_KERNEL Pack logarithm(Pack x) {
  return by_lane<Pack>([&](int lane) { return logf(x[lane]); });
}

#ifndef __CUDACC__

// g++ turns a selection into a minimum or a maximum only if it does not know the bound.
template <class V>
LEARNER_KERNEL V opaque(V constant) {
#ifdef __x86_64__
  asm("" : "+v"(constant));
#endif
  return constant;
}

template <class V>
LEARNER_KERNEL V square_root(V x) {
  V root;
  for (int lane = 0; lane < kLanes<V>; ++lane) root[lane] = __builtin_sqrtf(x[lane]);
  return root;
}

// e^x = 2^n * e^r, with |r| <= ln(2) / 2. Results too small for a normal float are 0.
template <class V>
LEARNER_KERNEL V exponential(V x) {
  using Bits = Vector<std::int32_t, kLanes<V>>;
  constexpr float kLowest = -87.3F;
  constexpr float kHighest = 88.37F;
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const V shifted = x * 1.44269504F + kRounder;
  const V n = shifted - kRounder;
  const V r = x - n * 0.693359375F + n * 2.12194440e-4F;  // ln(2) in two parts
  V series = splat<V>(1.0F / 5040);
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * r + term;
  }
  const Bits exponent = ((__builtin_bit_cast(Bits, shifted) + 127) & 0xff) << 23;
  const V result = series * __builtin_bit_cast(V, exponent);
  return select(x < kLowest, V{}, select(x > kHighest, splat<V>(INFINITY), result));
}

// For a term of a sum, since it gives at least the least normal float, and also gives that for a
// NaN. Its operations form a much shorter chain than the exponential's, so a processor overlaps
// more of them.
template <class V>
LEARNER_KERNEL V power_of_two(V x) {
  using Bits = Vector<std::int32_t, kLanes<V>>;
  constexpr float kRounder =
      0x1.8p23F + 127;  // Adding it leaves the exponent's field in the low bits.
  const V lowest = opaque(splat<V>(-126));
  const V highest = opaque(splat<V>(128));
  x = select(x > lowest, x, lowest);
  x = select(x < highest, x, highest);
  const V shifted = x + kRounder;
  const V r = x - (shifted - kRounder);
  const V square = r * r;
  const V high = (r * 0.0555073375F + 0.240222421F) + square * (r * 0.0013264729F + 0.00967151431F);
  return ((r * 0.693146978F + 1.0F) + square * high) *
         __builtin_bit_cast(V, __builtin_bit_cast(Bits, shifted) << 23);
}

// For positive normal x: with x = 2^n * m and m near 1, ln(m) = 2 * atanh((m - 1) / (m + 1)).
template <class V>
LEARNER_KERNEL V logarithm(V x) {
  using Bits = Vector<std::int32_t, kLanes<V>>;
  constexpr std::int32_t kRootOfHalf = 0x3f3504f3;
  const Bits offset = __builtin_bit_cast(Bits, x) - kRootOfHalf;
  const V m = __builtin_bit_cast(V, (offset & 0x7fffff) + kRootOfHalf);
  const V s = (m - 1.0F) / (m + 1.0F);
  V series = splat<V>(2.0F / 9);
  for (const float term : {2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F}) series = series * (s * s) + term;
  return series * s + __builtin_convertvector(offset >> 23, V) * 0.693147181F;
}

#endif

}  // namespace learner::compiler::ops
