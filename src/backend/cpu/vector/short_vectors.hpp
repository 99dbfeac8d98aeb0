#pragma once

// Loads and stores the first `count` lanes of a vector, without touching the memory of the others.

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/width.hpp"
#include "compiler/ops/lanes.hpp"

namespace learner::backend::cpu {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

using Lanes = ops::Vector<float, kWidth>;
using Words = ops::Vector<std::uint32_t, kWidth>;

#ifdef __AVX512F__

[[gnu::always_inline]] inline __mmask16 first_lanes(Index count) { return (1U << count) - 1; }

[[gnu::always_inline]] inline Lanes load_first(const float* from, Index count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

// Each value goes into the lower half of its word.
[[gnu::always_inline]] inline Words load_first(const ops::Bf16* from, Index count) {
  const __mmask16 mask = first_lanes(count);
  return ops::same_bits<Words>(
      _mm512_maskz_cvtepu16_epi32(mask, _mm256_maskz_loadu_epi16(mask, from)));
}

[[gnu::always_inline]] inline void store_first(float* to, Index count, Lanes values) {
  _mm512_mask_storeu_ps(to, first_lanes(count), values);
}

[[gnu::always_inline]] inline void store_first(ops::Bf16* to, Index count, Lanes values) {
  __m256i halves;
  ops::store(reinterpret_cast<ops::Bf16*>(&halves), values);
  _mm256_mask_storeu_epi16(to, first_lanes(count), halves);
}

#else

[[gnu::noinline]] inline void store_first(ops::Bf16* to, Index count, Lanes values) {
  for (Index lane = 0; lane < count; ++lane) ops::store(to + lane, values[lane]);
}

[[gnu::always_inline]] inline Lanes load_first(const float* from, Index count) {
#ifdef __AVX2__
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(from,
                            _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), lanes));
#else
  return ops::by_lane<Lanes>([=](int lane) { return lane < count ? from[lane] : 0; });
#endif
}

[[gnu::always_inline]] inline Words load_first(const ops::Bf16* from, Index count) {
  return ops::by_lane<Words>(
      [=](int lane) { return lane < count ? static_cast<std::uint32_t>(from[lane]) : 0; });
}

// AVX2's masked store is very slow on AMD's processors.
[[gnu::always_inline]] inline void store_first(float* to, Index count, Lanes values) {
  float lanes[kWidth];
  ops::store(lanes, values);
  Index done = 0;
#pragma GCC unroll 4
  for (int piece = kWidth; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to + done, lanes + done, piece * sizeof(float));
    done += piece;
  }
}

#endif

[[gnu::always_inline]] inline Index least(Index a, Index b) { return a < b ? a : b; }

// Hides where a pointer comes from. Otherwise g++ computes all the addresses of an unrolled loop
// early and spills them, which takes as long as a shallow tile's arithmetic.
template <class T>
[[gnu::always_inline]] inline T* afresh(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// The first `count` lanes, or else a whole vector.
template <bool kIsShort>
struct Access {
  [[gnu::always_inline]] Lanes load(const float* from) const {
    return kIsShort ? load_first(from, count) : ops::load<Lanes>(from);
  }
  [[gnu::always_inline]] void store(float* to, Lanes values) const {
    kIsShort ? store_first(to, count, values) : ops::store(to, values);
  }
  [[gnu::always_inline]] Lanes load(const ops::Bf16* from) const {
    return kIsShort ? ops::same_bits<Lanes>(load_first(from, count) << 16) : ops::load<Lanes>(from);
  }
  [[gnu::always_inline]] void store(ops::Bf16* to, Lanes values) const {
    kIsShort ? store_first(to, count, values) : ops::store(to, values);
  }
  [[gnu::always_inline]] Lanes finish(const Epilogue& epilogue, Lanes sum, Index channel) const {
    if (epilogue.bias != nullptr) sum += load(epilogue.bias + channel);
    return Epilogue{nullptr, epilogue.rectifies}(sum, 0);
  }

  Index count;
};

// Calls visit(Access, first column) for each vector of a row.
template <class Visit>
[[gnu::always_inline]] inline void for_vectors(Index columns, const Visit& visit) {
  Index column = 0;
  for (; column + kWidth <= columns; column += kWidth) visit(Access<false>{kWidth}, column);
  if (column < columns) visit(Access<true>{columns - column}, column);
}

}  // namespace
}  // namespace learner::backend::cpu
