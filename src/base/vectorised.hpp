#pragma once

// For a hot loop outside the ops: g++ also compiles it for wider vectors, and the program picks one
// version as it loads. The function must not throw.
#if defined(__x86_64__) && !defined(__clang__)
#define LEARNER_VECTORISED [[gnu::target_clones("avx512f", "avx2", "default"), gnu::flatten]]
#else
#define LEARNER_VECTORISED
#endif
