#include "backend/cpu/cpu_device.hpp"

#include <glog/logging.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <fstream>

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/threads.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "compiler/ops/library.hpp"
#include "distributed/comm/shared_memory.hpp"

namespace learner::backend::cpu {

using compiler::StreamId;
using distributed::World;

namespace {

// The communication stream is a thread. The other streams run on the calling thread at once, so
// their events have always happened, and an event only counts the tasks of that one thread.
struct CpuEvent : Event {
  std::uint64_t tasks = 0;
};

struct CpuTimestamp : Timestamp {
  double seconds_since(const Timestamp& earlier) const override {
    return std::chrono::duration<double>(time - static_cast<const CpuTimestamp&>(earlier).time)
        .count();
  }

  std::chrono::steady_clock::time_point time;
  const Work read_clock = [this] { time = std::chrono::steady_clock::now(); };
};

std::string processor_name() {
  std::ifstream description("/proc/cpuinfo");
  std::string name;
  for (std::string line; std::getline(description, line) && !line.empty();) {
    if (line.starts_with("model"))
      name = fmt::format("{} {}", trim(line.substr(line.find(':') + 1)), name);
  }
  return std::string(trim(name));
}

class CpuDevice : public Device {
 public:
  CpuDevice(World& world, int threads, const Settings& settings)
      : world_(world), threads_(use_threads(threads)), settings_(settings) {
    // The sums between messages must not start a second team of threads.
    static const Work stay_alone = [] { use_threads(1); };
    worker_.push(stay_alone);
  }

  std::string description() const override {
    constexpr std::array kNames{"baseline", "AVX2", "AVX-512"};
    return fmt::format("CPU, {}, {} instructions{}", counted(threads_, "thread"),
                       kNames.at(static_cast<std::size_t>(settings_.instructions)),
                       settings_.precision == compiler::Precision::bf16 ? ", bf16" : "");
  }

  compiler::Target target() const override { return cpu::target(settings_); }

  std::string kernel_identity() const override {
    return fmt::format("{}, {}, {}", processor_name(), counted(threads_, "thread"),
                       onednn_description());
  }

  void make_current() override { use_threads(threads_); }

  Index free_bytes() const override { return world_.memory_share(); }

  Memory allocate(std::size_t bytes, MemoryKind kind) override {
    bytes = std::max(bytes, compiler::kAlignment);
    // Linux would grant more than it has, and kill the process when the pages are touched.
    const auto machine = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    std::byte* memory =
        allocated_ + bytes > machine
            ? nullptr
            : distributed::map_memory(bytes, kind == MemoryKind::exchange && has_neighbours());
    if (memory == nullptr) {
      fail(
          "out of memory: the job needs at least {}, and the machine has {}; use a smaller batch "
          "with a larger iter_size",
          format_bytes(allocated_ + bytes), format_bytes(machine));
    }
    madvise(memory, bytes, MADV_HUGEPAGE);
    allocated_ += bytes;
    return {memory, [this, bytes](std::byte* freed) { release(freed, bytes); }};
  }

  void clear(StreamId stream, std::byte* to, std::size_t bytes) override {
    catch_up(stream);
    std::memset(to, 0, bytes);
  }

  void copy(StreamId stream, void* to, const void* from, std::size_t bytes) override {
    catch_up(stream);
    constexpr std::size_t kBytesForOneThread = std::size_t{2} << 20;
    if (bytes == 0) return;
    const auto count = static_cast<Index>(bytes);
    parallel_ranges(count, bytes > kBytesForOneThread ? count : 0, [&](Index begin, Index end) {
      std::memcpy(static_cast<std::byte*>(to) + begin, static_cast<const std::byte*>(from) + begin,
                  end - begin);
    });
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }

  void record(StreamId stream, Event& event) override {
    static_cast<CpuEvent&>(event).tasks = stream == StreamId::communication ? worker_.pushed() : 0;
  }

  void wait(StreamId stream, const Event& event) override {
    if (stream != StreamId::communication) synchronize(event);
  }

  std::unique_ptr<Timestamp> stamp(StreamId stream) override {
    auto timestamp = std::make_unique<CpuTimestamp>();
    if (stream == StreamId::communication) {
      worker_.push(timestamp->read_clock);
    } else {
      timestamp->read_clock();
    }
    return timestamp;
  }

  void synchronize(const Event& event) override {
    wait_for_worker(static_cast<const CpuEvent&>(event).tasks);
  }

  void synchronize() override { wait_for_worker(worker_.pushed()); }

  Kernel prepare(const compiler::Op& op, const compiler::Arguments& arguments,
                 StreamId stream) override {
    Work work = prepare_work(op, arguments, stream, world_, settings_);
    if (stream != StreamId::communication) return work;
    return [this, work = std::move(work)] { worker_.push(work); };
  }

  Kernel prepare_sweep(const std::vector<BoundOp>& ops, const compiler::Sweep& sweep) override {
    return prepare_sweep_work(ops, sweep, settings_);
  }

 private:
  bool has_neighbours() const {
    return world_.topology().ranks_on(world_.topology().host_of(world_.rank())).size() > 1;
  }

  void release(std::byte* memory, std::size_t bytes) noexcept {
    try {
      synchronize();
    } catch (const std::exception& error) {
      VLOG(1) << "while stopping: " << error.what();  // The first failure is already on its way.
    }
    if (world_.has_ended()) return;
    distributed::unmap_memory(memory, bytes);
    allocated_ -= bytes;
  }

  void wait_for_worker(std::uint64_t tasks) {
    world_.set_idle(true);
    worker_.wait_for(tasks);
    world_.set_idle(false);
  }

  void catch_up(StreamId stream) {
    if (stream == StreamId::communication) synchronize();
  }

  World& world_;
  const int threads_;
  const Settings settings_;
  std::size_t allocated_ = 0;
  Worker worker_;
};

GemmKernel checked_kernel(const compiler::Op& op, const compiler::Arguments& arguments,
                          const Settings& settings) {
  GemmKernel kernel = gemm_kernel(op, settings.bf16).value();
  CHECK_LE(kernel.scratch_bytes, arguments.scratch_bytes);
  return kernel;
}

// Packing takes a share of a convolution's time that falls with the number of its pixels.
std::size_t useful_packed_bytes(const compiler::Op& op, Bf16Arithmetic bf16) {
  constexpr Index kManyPixels = 4096;
  constexpr std::size_t kFewBytes = 1 << 20;
  const Shape& y = dynamic_cast<const ops::PackFilters&>(op).params.y;
  const std::size_t bytes = gemm_kernel(op, bf16).value().packed_bytes;
  return element_count(y) / y[1] < kManyPixels || bytes <= kFewBytes ? bytes : 0;
}

struct LibraryWork {
  Work operator()(const ops::Convolution* op) const { return gemm(*op); }
  Work operator()(const ops::PackFilters* op) const { return gemm(*op); }
  Work operator()(const ops::MatMul* op) const { return gemm(*op); }

  Work operator()(const ops::Collective* /*op*/) const {
    throw std::logic_error("a plan for a CPU has Transfer ops in place of each collective");
  }

  Work operator()(const ops::Transfer* op) const {
    const World::Channel channel =
        stream == StreamId::compute ? World::Channel::foreground : World::Channel::background;
    return [&ranks = world.host_communicator(channel), op, arguments = arguments] {
      (ranks.*(op->adds ? &distributed::Communicator::add : &distributed::Communicator::transfer))(
          op->routes, arguments.in<std::byte>(0), arguments.out<std::byte>(0));
    };
  }

  Work gemm(const compiler::Op& op) const {
    return checked_kernel(op, arguments, settings).bind(arguments, {});
  }

  const compiler::Arguments& arguments;
  StreamId stream;
  World& world;
  const Settings& settings;
};

}  // namespace

compiler::Target target(const Settings& settings) {
  const auto scratch_bytes = [bf16 = settings.bf16](const compiler::Op& op) {
    const std::optional<GemmKernel> gemm = gemm_kernel(op, bf16);
    return gemm ? gemm->scratch_bytes : op.traits().scratch_bytes;
  };
  // A few cores, and 10-gigabit Ethernet.
  return {.scratch_bytes = scratch_bytes,
          .packed_bytes = [bf16 = settings.bf16](
                              const compiler::Op& op) { return useful_packed_bytes(op, bf16); },
          .speeds = {.flops = 1e11,
                     .memory_bytes = 1e10,
                     .bytes_within_host = 5e9,
                     .bytes_between_hosts = 1.25e9},
          .precision = settings.precision,
          .runs_sweeps = true,
          .copies_within_host = !settings.always_overlaps,
          .adds_within_host = true,
          .urgent_stream = StreamId::compute};
}

Work prepare_work(const compiler::Op& op, const compiler::Arguments& arguments, StreamId stream,
                  World& world, const Settings& settings) {
  if (const std::optional<ops::LibraryOp> library_op = ops::as_library_op(op))
    return std::visit(LibraryWork{arguments, stream, world, settings}, *library_op);
  return [run = functor_table(settings.instructions).find(op), &op, arguments] {
    run(op, arguments, nullptr);
  };
}

Work prepare_sweep_work(const std::vector<BoundOp>& ops, const compiler::Sweep& sweep,
                        const Settings& settings) {
  const auto leader = ops.begin() + static_cast<Index>(sweep.feeders);
  const auto& [op, arguments] = *leader;
  const bool is_led = ops::as_library_op(*op).has_value();
  std::shared_ptr<Followers> followers;
  if (std::vector following(leader + (is_led ? 1 : 0), ops.end()); !following.empty()) {
    followers = std::make_shared<Followers>(std::move(following), sweep.rows,
                                            is_led ? arguments.outputs[0].data : nullptr,
                                            settings.instructions);
  }
  if (!is_led) return [followers] { followers->finish(); };
  std::shared_ptr<Feeders> feeders;
  if (sweep.feeders > 0) {
    feeders = std::make_shared<Feeders>(std::vector(ops.begin(), leader), sweep.fed_rows,
                                        arguments.inputs[op->traits().by_rows.fed_input.value()],
                                        settings.instructions);
  }
  const GemmKernel kernel = checked_kernel(*op, arguments, settings);
  const bool is_fed = feeders && kernel.takes_feed;
  const Work lead =
      kernel.bind(arguments, {is_fed ? Feed(feeders.get()) : Feed(), followers.get()});
  return [=] {
    if (feeders && !is_fed) feeders->finish();
    lead();
    if (is_fed) feeders->finish();
    if (followers) followers->finish();
  };
}

std::unique_ptr<Device> make_device(World& world, int threads, const Settings& settings) {
  return std::make_unique<CpuDevice>(world, threads, settings);
}

}  // namespace learner::backend::cpu
