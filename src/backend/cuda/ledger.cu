#include "backend/cuda/launch.hpp"

namespace learner::backend::cuda {
namespace {

__global__ void turn(TimeLedger* ledger, TimeUse use) {
  std::uint64_t nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  ledger->turn_to(use, nanoseconds);
}

}  // namespace

void turn_ledger(TimeLedger* ledger, TimeUse use, cudaStream_t stream) {
  turn<<<1, 1, 0, stream>>>(ledger, use);
  check(cudaGetLastError(), "launching the clock's kernel");
}

}  // namespace learner::backend::cuda
