#include "cli/devices.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/cpu_device.hpp"
#include "backend/cpu/threads.hpp"
#include "backend/cuda/cuda.hpp"
#include "backend/runtime/choice_cache.hpp"
#include "base/files.hpp"
#include "base/resources.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "distributed/comm/environment.hpp"
#include "distributed/comm/placement.hpp"
#include "train/selftest/selftest.hpp"

DEFINE_bool(check_gpu, true, "run selftest when this build first meets a kind of GPU (true)");

namespace learner::cli {
namespace {

constexpr int kMostThreads = 1024;

std::optional<Precision> requested_precision() {
  if (FLAGS_precision.empty()) return std::nullopt;
  return static_cast<Precision>(
      choice("precision", FLAGS_precision, {kPrecisionNames.begin(), kPrecisionNames.end()}));
}

int compute_threads(const World& world) {
  if (FLAGS_threads > kMostThreads) fail<UsageError>("--threads is at most {}", kMostThreads);
  return positive("threads", FLAGS_threads).value_or(world.core_share());
}

std::vector<RankPlacement> gather_placements(World& world, const std::string& device,
                                             const std::string& gpu, int own_threads,
                                             const cuda::VisibleGpus& visible) {
  std::string ids;
  for (const cuda::Gpu& seen : visible.gpus) ids += seen.uuid + " ";
  const std::vector<std::string> processors = world.gather_text(allowed_processors());
  const std::vector<std::string> devices = world.gather_text(device);
  const std::vector<std::string> gpus = world.gather_text(gpu);
  const std::vector<std::string> seen = world.gather_text(ids);
  const std::vector<int> threads = world.gather(own_threads);
  const std::vector<ProcessorSet> allowed = world.gather(own_processors());
  const std::vector<ProcessorSet> offered =
      world.gather(World::has_launcher() ? parents_processors() : own_processors());
  std::vector<RankPlacement> placements(world.size());
  for (int rank = 0; rank < world.size(); ++rank) {
    placements[rank] = {world.host_name(rank),  processors[rank], devices[rank], gpus[rank],
                        split(seen[rank], ' '), threads[rank],    allowed[rank], offered[rank]};
  }
  return placements;
}

void log_placements(const std::vector<RankPlacement>& placements) {
  for (const std::string& line : placement_table(placements)) LOG(INFO) << line;
  for (const std::string& sentence : idle_gpus(placements)) LOG(WARNING) << sentence;
  const std::vector<std::string> shared = shared_gpus(placements);
  if (shared.empty()) return;
  // With this variable, NCCL takes ranks for separate hosts: a way to test on one GPU. Otherwise it
  // refuses, without saying which ranks or what to do.
  if (std::getenv("NCCL_HOSTID") == nullptr) {
    fail("{}; start one rank for each GPU, or give --device cpu", fmt::join(shared, ", "));
  }
  LOG(WARNING) << fmt::format("Under NCCL_HOSTID, {}", fmt::join(shared, ", "));
}

OpenDevice open_gpu(World& world, const std::string& request, const cuda::VisibleGpus& visible,
                    Precision precision) {
  const auto gpus = static_cast<int>(visible.gpus.size());
  if (const int count = cuda::requested_gpus(request, gpus); count > 1 && world.size() == 1) {
    fail<UsageError>(
        "--gpu {} names {} GPUs, but the launcher started one rank; start {}, or use no launcher",
        request, count, count);
  }
  const int ordinal = cuda::choose_gpu(request, gpus, world.rank_on_host());
  const cuda::Gpu& gpu = visible.gpus[ordinal];
  const std::vector<RankPlacement> placements =
      gather_placements(world, fmt::format("GPU {}, {}", ordinal, gpu.name), gpu.uuid, 1, visible);
  log_placements(placements);
  LOG_IF(WARNING, world.topology().hosts() > 1 && has_little_shared_memory())
      << "/dev/shm is small, and NCCL may need more of it to reach other hosts; give the container "
         "--shm-size=1g";
  std::unique_ptr<Device> device =
      cuda::make_device(world, ordinal, {precision, FLAGS_deterministic, FLAGS_cuda_graph});
  check_unfamiliar_gpu(world, *device, gpu.name);
  return {std::move(device), placements};
}

// All ranks take the same precision, so that none is slower or rounds more than the others.
Precision cpu_precision(World& world) {
  const std::optional<Precision> options = requested_precision();
  LOG_IF(INFO, options == Precision::tf32) << "A CPU has no TF32; using fp32";
  if (options != Precision::bf16) return Precision::fp32;
  const std::vector<int> able = world.gather(cpu::has_bf16_instructions() ? 1 : 0);
  const auto unable = std::ranges::find(able, 0);
  if (unable == able.end()) return Precision::bf16;
  LOG(WARNING) << fmt::format("The CPU of {} has no bf16 instructions; using fp32",
                              world.host_name(static_cast<int>(unable - able.begin())));
  return Precision::fp32;
}

OpenDevice open_cpu(World& world, const cuda::VisibleGpus& visible) {
  // The update must give the same bits on every rank, and wider vectors add in another order.
  const cpu::InstructionSet instructions =
      std::ranges::min(world.gather(cpu::best_instruction_set()));
  std::unique_ptr<Device> device =
      cpu::make_device(world, compute_threads(world), {cpu_precision(world), instructions});
  const std::vector<RankPlacement> placements =
      gather_placements(world, device->description(), "", compute_threads(world), visible);
  log_placements(placements);
  return {std::move(device), placements};
}

}  // namespace

DeviceKind requested_device(const caffe::SolverParameter& solver) {
  const auto options =
      static_cast<DeviceKind>(choice("device", FLAGS_device, {"auto", "cpu", "cuda"}));
  if (is_given("device")) return options;
  if (!FLAGS_gpu.empty()) return DeviceKind::cuda;
  if (!solver.has_solver_mode()) return DeviceKind::any;
  return solver.solver_mode() == caffe::SolverParameter::GPU ? DeviceKind::cuda : DeviceKind::cpu;
}

std::string gpu_request(const caffe::SolverParameter& solver) {
  return FLAGS_gpu.empty() ? std::to_string(solver.device_id()) : FLAGS_gpu;
}

OpenDevice open_device(World& world, const caffe::SolverParameter& solver, Precision usual) {
  const DeviceKind options = requested_device(solver);
  const std::optional<Precision> precision = requested_precision();
  // A solver_mode of CPU is easily overlooked, so the GPUs that it leaves idle are looked for too.
  const cuda::VisibleGpus visible =
      FLAGS_device == "cpu" ? cuda::VisibleGpus{} : cuda::visible_gpus();
  if (options == DeviceKind::cuda && visible.gpus.empty()) {
    fail("a GPU was asked for, but {}; give --device cpu to run on the CPU", visible.why_none);
  }
  const int uses_gpu = options != DeviceKind::cpu && !visible.gpus.empty() ? 1 : 0;
  if (std::ranges::max(world.gather(uses_gpu)) != uses_gpu) {
    fail("rank {} has no GPU, but other ranks do; leave its host out, or give --device cpu",
         world.rank());
  }
  if (uses_gpu != 0)
    return open_gpu(world, gpu_request(solver), visible, precision.value_or(usual));
  LOG_IF(WARNING, options == DeviceKind::any && visible.has_driver)
      << "Using the CPU: " << visible.why_none;
  return open_cpu(world, visible);
}

Target chosen_target(World& world) {
  const DeviceKind options = requested_device({});
  if (options == DeviceKind::cuda ||
      (options == DeviceKind::any && !cuda::visible_gpus().gpus.empty())) {
    return cuda::target(requested_precision().value_or(Precision::tf32), FLAGS_deterministic);
  }
  cpu::use_threads(compute_threads(world));
  return cpu::target({cpu_precision(world)});
}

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

void check_unfamiliar_gpu(const World& world, Device& device, const std::string& model) {
  if (!FLAGS_check_gpu) return;
  const std::string key =
      fmt::format("selftest of build {:016x} on {}, {}", checksum(read_file("/proc/self/exe")),
                  model, device.kernel_identity());
  // A failure is not kept, since it may be that of one GPU among many.
  ChoiceCache(ChoiceCache::usual_folder()).find(key, 1, [&] {
    LOG(INFO) << fmt::format("Running selftest, since this build has not yet run on {}",
                             device.description());
    World alone(World::Alone{}, world);
    const selftest::Outcome verdict = selftest::run_all_checks(alone, device);
    if (verdict.faults.empty()) return std::size_t{0};
    fail<MachineError>(
        "{} fails {} of the {} cases of `learner selftest`, the first being {}; try other NVIDIA "
        "libraries or another GPU, or give --check_gpu=false to run on it all the same",
        device.description(), verdict.faults.size(), verdict.cases, verdict.faults.front());
  });
}

void selftest_command(World& world) {
  const DataParallelConfig parallel = job_parallel_config(world);
  FLAGS_check_gpu = false;
  const std::unique_ptr<Device> device = open_device(world, {}, Precision::fp32).device;
  const auto [cases, faults, worst] = selftest::run_all_checks(world, *device, parallel.options);
  for (const std::string& fault : faults) fmt::print("rank {}: {}\n", world.rank(), fault);
  if (world.is_root()) {
    fmt::print("{}; the largest relative error is {:.2g}\n{} passed, {} failed\n",
               device->description(), worst, cases - faults.size(), faults.size());
  }
  if (!faults.empty()) fail("the device computes {} cases wrongly, or not at all", faults.size());
}

}  // namespace learner::cli
