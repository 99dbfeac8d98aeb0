#pragma once

// Loads and stores the first `count` lanes of a vector, without touching the memory of the others.

#ifdef __AVX512F__
#include <immintrin.h>
#endif

#include "backend/cpu/width.hpp"
#include "compiler/ops/lanes.hpp"

namespace learner::backend::cpu {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

using Lanes = ops::Vector<float, kWidth>;
using Words = ops::Vector<std::uint32_t, kWidth>;

#ifdef __AVX512F__

constexpr bool kHasMasks = true;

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

#else

constexpr bool kHasMasks = false;

[[gnu::always_inline]] inline Lanes load_first(const float* from, Index count) {
  return ops::by_lane<Lanes>([=](int lane) { return lane < count ? from[lane] : 0; });
}

[[gnu::always_inline]] inline Words load_first(const ops::Bf16* from, Index count) {
  return ops::by_lane<Words>(
      [=](int lane) { return lane < count ? static_cast<std::uint32_t>(from[lane]) : 0; });
}

[[gnu::always_inline]] inline void store_first(float* to, Index count, Lanes values) {
  std::memcpy(to, &values, count * sizeof(float));
}

#endif

}  // namespace
}  // namespace learner::backend::cpu
