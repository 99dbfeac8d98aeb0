#pragma once

#include "base/shape.hpp"

namespace learner::cpu {

// Sets the number of compute threads, for our kernels and oneDNN's. It comes before planning,
// because oneDNN's scratch memory depends on it. Returns the number that OpenMP allows.
int use_threads(int count);

using RangeFunction = void (*)(const void* context, Index begin, Index end);

// Gives each thread one part of [0, count). `values` is the amount of work in all; a small amount
// stays on the calling thread.
void parallel_for(Index count, Index values, RangeFunction function, const void* context);

}  // namespace learner::cpu
