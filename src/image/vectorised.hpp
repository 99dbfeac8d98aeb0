#pragma once

// For a loop over pixels: g++ also compiles it for AVX2, and the program picks one as it loads. The
// function must not throw. ThreadSanitizer is not yet loaded then, and would crash.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define LEARNER_VECTORISED [[gnu::target_clones("avx2", "default"), gnu::flatten]]
#else
#define LEARNER_VECTORISED
#endif
