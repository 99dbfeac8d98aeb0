#include "cli/devices.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>

#include "base/cores.hpp"
#include "base/text.hpp"
#include "cli/flags.hpp"
#include "comm/container.hpp"
#include "cpu/cpu_device.hpp"
#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"
#include "cpu/threads.hpp"
#include "cuda/gpu_choice.hpp"
#include "report/seats.hpp"

namespace learner::cli {
namespace {

constexpr int kMostThreads = 1024;

std::optional<Precision> wished_precision() {
  if (FLAGS_precision.empty()) return std::nullopt;
  return static_cast<Precision>(
      choice("precision", FLAGS_precision, {kPrecisionNames.begin(), kPrecisionNames.end()}));
}

int compute_threads(const World& world) {
  if (FLAGS_threads > kMostThreads) fail<UsageError>("--threads is at most {}", kMostThreads);
  return positive("threads", FLAGS_threads).value_or(world.core_share());
}

std::vector<Seat> gather_seats(World& world, const std::string& device, const std::string& gpu,
                               int own_threads, const cuda::VisibleGpus& visible) {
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
  std::vector<Seat> seats(world.size());
  for (int rank = 0; rank < world.size(); ++rank) {
    seats[rank] = {world.host_name(rank),  processors[rank], devices[rank], gpus[rank],
                   split(seen[rank], ' '), threads[rank],    allowed[rank], offered[rank]};
  }
  return seats;
}

void log_seats(const std::vector<Seat>& seats) {
  for (const std::string& line : seat_table(seats)) LOG(INFO) << line;
  for (const std::string& sentence : idle_gpus(seats)) LOG(WARNING) << sentence;
  const std::vector<std::string> shared = shared_gpus(seats);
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
  const std::vector<Seat> seats =
      gather_seats(world, fmt::format("GPU {}, {}", ordinal, gpu.name), gpu.uuid, 1, visible);
  log_seats(seats);
  LOG_IF(WARNING, world.topology().hosts() > 1 && has_little_shared_memory())
      << "/dev/shm is small, and NCCL may need more of it to reach other hosts; give the container "
         "--shm-size=1g";
  std::unique_ptr<Device> device =
      cuda::make_device(world, ordinal, {precision, FLAGS_deterministic, FLAGS_cuda_graph});
  check_unfamiliar_gpu(world, *device, gpu.name);
  return {std::move(device), seats};
}

// All ranks take the same precision, so that none is slower or rounds more than the others.
Precision cpu_precision(World& world) {
  const std::optional<Precision> wish = wished_precision();
  LOG_IF(INFO, wish == Precision::tf32) << "A CPU has no TF32; using fp32";
  if (wish != Precision::bf16) return Precision::fp32;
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
  const std::vector<Seat> seats =
      gather_seats(world, device->description(), "", compute_threads(world), visible);
  log_seats(seats);
  return {std::move(device), seats};
}

}  // namespace

DeviceWish wished_device(const caffe::SolverParameter& solver) {
  const auto wish =
      static_cast<DeviceWish>(choice("device", FLAGS_device, {"auto", "cpu", "cuda"}));
  if (is_given("device")) return wish;
  if (!FLAGS_gpu.empty()) return DeviceWish::cuda;
  if (!solver.has_solver_mode()) return DeviceWish::any;
  return solver.solver_mode() == caffe::SolverParameter::GPU ? DeviceWish::cuda : DeviceWish::cpu;
}

std::string gpu_request(const caffe::SolverParameter& solver) {
  return FLAGS_gpu.empty() ? std::to_string(solver.device_id()) : FLAGS_gpu;
}

OpenDevice open_device(World& world, const caffe::SolverParameter& solver, Precision usual) {
  const DeviceWish wish = wished_device(solver);
  const std::optional<Precision> precision = wished_precision();
  // A solver_mode of CPU is easily overlooked, so the GPUs that it leaves idle are looked for too.
  const cuda::VisibleGpus visible =
      FLAGS_device == "cpu" ? cuda::VisibleGpus{} : cuda::visible_gpus();
  if (wish == DeviceWish::cuda && visible.gpus.empty()) {
    fail("a GPU was asked for, but {}; give --device cpu to run on the CPU", visible.why_none);
  }
  const int uses_gpu = wish != DeviceWish::cpu && !visible.gpus.empty() ? 1 : 0;
  if (std::ranges::max(world.gather(uses_gpu)) != uses_gpu) {
    fail("rank {} has no GPU, but other ranks do; leave its host out, or give --device cpu",
         world.rank());
  }
  if (uses_gpu != 0)
    return open_gpu(world, gpu_request(solver), visible, precision.value_or(usual));
  LOG_IF(WARNING, wish == DeviceWish::any && visible.has_driver)
      << "Using the CPU: " << visible.why_none;
  return open_cpu(world, visible);
}

Target chosen_target(World& world) {
  const DeviceWish wish = wished_device({});
  if (wish == DeviceWish::cuda || (wish == DeviceWish::any && !cuda::visible_gpus().gpus.empty())) {
    return cuda::target(wished_precision().value_or(Precision::tf32), FLAGS_deterministic);
  }
  cpu::use_threads(compute_threads(world));
  return cpu::target({cpu_precision(world)});
}

}  // namespace learner::cli
