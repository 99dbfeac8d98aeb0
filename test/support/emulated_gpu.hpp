#pragma once

// Runs the GPU's loops (cuda/loops.cuh) on the CPU, each thread of a block as a coroutine. It
// proves their indexing, barriers and shuffles, and nothing about nvcc, the libraries or the
// hardware.

#include <functional>
#include <typeinfo>

#include "support/test_device.hpp"

namespace learner::testing {

struct GridIndex {
  unsigned x = 0, y = 0;
};

// Of the emulated thread that is running.
struct GpuThread {
  GridIndex thread, block, grid;
};
const GpuThread& gpu_thread();

void gpu_block_barrier();
// The value that lane `own lane ^ distance` of the warp passes in.
double gpu_shuffle_xor(double value, int distance);

void run_gpu_grid(GridIndex blocks, int threads, const std::function<void()>& kernel);

using RunEmulated = void (*)(const Op&, const Arguments&);
void add_emulated(const std::type_info& op, RunEmulated run);

// A test device whose functors run in the GPU's loops.
class EmulatedGpu : public TestDevice {
 public:
  using TestDevice::TestDevice;

 protected:
  Work work_for(const Op& op, const Arguments& arguments) override;
};

}  // namespace learner::testing
