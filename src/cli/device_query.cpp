#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "cpu/cpu_device.hpp"
#include "cuda/gpu_choice.hpp"

namespace learner::cli {

void device_query_command(World& world) {
  const cuda::VisibleGpus visible = cuda::visible_gpus();
  if (!FLAGS_gpu.empty() && visible.gpus.empty()) {
    fail("a GPU was asked for, but {}; --device cpu runs on the CPU", visible.why_none);
  }
  if (!world.is_root()) return;
  fmt::print("{}\n", cpu::make_device(world, world.core_share())->description());
  if (visible.gpus.empty()) fmt::print("No GPU: {}\n", visible.why_none);
  for (std::size_t i = 0; i < visible.gpus.size(); ++i) {
    fmt::print("GPU {}: {}\n", i, cuda::to_string(visible.gpus[i]));
  }
}

}  // namespace learner::cli
