#pragma once

#include <cuda_runtime_api.h>

#include "runtime/time_ledger.hpp"

namespace learner::cuda {

// Queues a turn of a ledger in device memory. A kernel reads the clock, since a CUDA graph replays
// it unchanged, while an event holds only its latest time.
void turn_ledger(TimeLedger* ledger, TimeUse use, cudaStream_t stream);

}  // namespace learner::cuda
