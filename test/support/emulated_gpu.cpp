#include "support/emulated_gpu.hpp"

#include <glog/logging.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <typeindex>
#include <vector>

namespace learner::testing {
namespace {

constexpr unsigned kWarp = 32;
constexpr std::size_t kStackBytes = std::size_t{32} << 10;

struct Barrier {
  unsigned arrived = 0;
  unsigned opened = 0;
};

struct Coroutine {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(kStackBytes);
  bool is_done = false;
  double offered = 0;
};

struct Block {
  const std::function<void()>* kernel = nullptr;
  GpuThread running;
  ucontext_t scheduler{};
  std::vector<Coroutine> threads;
  Barrier barrier;
  std::vector<Barrier> warp_barriers;
  bool has_progressed = false;
};

Block block;

void pass(Barrier& barrier, std::size_t members) {
  const unsigned opened = barrier.opened;
  block.has_progressed = true;
  if (++barrier.arrived == members) barrier = {0, opened + 1};
  while (barrier.opened == opened) {
    swapcontext(&block.threads[block.running.thread.x].context, &block.scheduler);
  }
}

void thread_main() {
  (*block.kernel)();
  block.threads[block.running.thread.x].is_done = block.has_progressed = true;
}

void start(Coroutine& thread) {
  getcontext(&thread.context);
  thread.context.uc_stack = {.ss_sp = thread.stack.data(), .ss_flags = 0, .ss_size = kStackBytes};
  thread.context.uc_link = &block.scheduler;
  makecontext(&thread.context, thread_main, 0);
  thread.is_done = false;
}

void resume(unsigned thread) {
  block.running.thread.x = thread;
  swapcontext(&block.scheduler, &block.threads[thread].context);
}

// Blocks take turns in the direction in which their threads run, so that a missing barrier shows.
void run_block(bool last_first) {
  const auto count = static_cast<unsigned>(block.threads.size());
  for (Coroutine& thread : block.threads) start(thread);
  while (!std::ranges::all_of(block.threads, &Coroutine::is_done)) {
    block.has_progressed = false;
    for (unsigned i = 0; i < count; ++i) {
      const unsigned thread = last_first ? count - 1 - i : i;
      if (!block.threads[thread].is_done) resume(thread);
    }
    CHECK(block.has_progressed) << "some threads wait at a barrier that others never reach";
  }
}

std::map<std::type_index, RunEmulated>& table() {
  static std::map<std::type_index, RunEmulated> runs;
  return runs;
}

}  // namespace

const GpuThread& gpu_thread() { return block.running; }

void gpu_block_barrier() { pass(block.barrier, block.threads.size()); }

double gpu_shuffle_xor(double value, int distance) {
  const unsigned thread = block.running.thread.x;
  block.threads[thread].offered = value;
  pass(block.warp_barriers[thread / kWarp], kWarp);
  const double received = block.threads[thread ^ distance].offered;
  pass(block.warp_barriers[thread / kWarp], kWarp);
  return received;
}

void run_gpu_grid(GridIndex blocks, int threads, const std::function<void()>& kernel) {
  CHECK(blocks.x > 0 && blocks.y > 0 && blocks.y <= 65535) << "a GPU would refuse this grid";
  block.kernel = &kernel;
  block.threads.resize(threads);
  block.warp_barriers.resize(threads / kWarp);
  block.running.grid = blocks;
  for (unsigned i = 0; i < blocks.x * blocks.y; ++i) {
    block.running.block = {i % blocks.x, i / blocks.x};
    run_block(i % 2 == 1);
  }
}

void add_emulated(const std::type_info& op, RunEmulated run) { table()[op] = run; }

TestDevice::Work EmulatedGpu::work_for(const Op& op, const Arguments& arguments) {
  const auto found = table().find(typeid(op));
  if (found == table().end()) return TestDevice::work_for(op, arguments);
  return [run = found->second, &op, arguments] { run(op, arguments); };
}

}  // namespace learner::testing
