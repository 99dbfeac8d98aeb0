#include "cli/devices.hpp"

#include <glog/logging.h>

#include "cli/flags.hpp"
#include "cpu/cpu_device.hpp"
#include "cpu/kernels.hpp"
#include "cpu/threads.hpp"
#include "cuda/gpu_choice.hpp"

namespace learner::cli {
namespace {

constexpr int kMostThreads = 1024;

enum class Wish { any, cpu, cuda };

Wish wished_device(const caffe::SolverParameter& solver) {
  const auto wish = static_cast<Wish>(choice("device", FLAGS_device, {"auto", "cpu", "cuda"}));
  if (is_given("device")) return wish;
  if (!FLAGS_gpu.empty()) return Wish::cuda;
  if (!solver.has_solver_mode()) return Wish::any;
  return solver.solver_mode() == caffe::SolverParameter::GPU ? Wish::cuda : Wish::cpu;
}

std::optional<cuda::Precision> wished_precision() {
  if (FLAGS_precision.empty()) return std::nullopt;
  return static_cast<cuda::Precision>(choice("precision", FLAGS_precision, {"fp32", "tf32"}));
}

int compute_threads(const World& world) {
  if (FLAGS_threads > kMostThreads) fail<UsageError>("--threads is at most {}", kMostThreads);
  return positive("threads", FLAGS_threads).value_or(world.core_share());
}

int own_gpu(const World& world, const caffe::SolverParameter& solver, int visible) {
  const std::string request = FLAGS_gpu.empty() ? std::to_string(solver.device_id()) : FLAGS_gpu;
  if (const int count = cuda::requested_gpus(request, visible); count > 1 && world.size() == 1) {
    fail<UsageError>(
        "--gpu {} names {} GPUs, and each needs a rank: run `mpirun -n {} learner ...`", request,
        count, count);
  }
  return cuda::choose_gpu(request, visible, world.rank_on_host());
}

}  // namespace

std::unique_ptr<Device> open_device(World& world, const caffe::SolverParameter& solver,
                                    cuda::Precision usual) {
  const Wish wish = wished_device(solver);
  const std::optional<cuda::Precision> precision = wished_precision();
  const cuda::VisibleGpus visible = wish == Wish::cpu ? cuda::VisibleGpus{} : cuda::visible_gpus();
  const int gpus = static_cast<int>(visible.gpus.size());
  if (wish == Wish::cuda && gpus == 0) {
    fail("a GPU was asked for, but {}; give --device cpu to run on the CPU", visible.why_none);
  }
  const std::vector<int> gpus_of_ranks = world.gather(gpus);
  if (gpus == 0 && std::ranges::max(gpus_of_ranks) > 0) {
    fail("rank {} has no GPU, but other ranks do; leave its host out, or give --device cpu",
         world.rank());
  }
  if (gpus > 0) {
    return cuda::make_device(world, own_gpu(world, solver, gpus),
                             {precision.value_or(usual), FLAGS_deterministic});
  }
  LOG_IF(WARNING, visible.has_driver) << "Using the CPU: " << visible.why_none;
  LOG_IF(INFO, precision == cuda::Precision::tf32) << "A CPU has no TF32; using fp32";
  return cpu::make_device(world, compute_threads(world));
}

Target chosen_target(const World& world) {
  const Wish wish = wished_device({});
  if (wish == Wish::cuda || (wish == Wish::any && !cuda::visible_gpus().gpus.empty())) {
    return cuda::target();
  }
  cpu::use_threads(compute_threads(world));
  return cpu::target();
}

}  // namespace learner::cli
