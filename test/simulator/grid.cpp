// Runs a kernel's blocks one after another. Where threads wait for each other, each is a fiber.

#include "simulator/grid.hpp"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/core/demangle.hpp>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "simulator/rules.hpp"

namespace learner::simulator {
namespace {

constexpr u32 kWarp = 32;
constexpr u8 kGarbage = 0xff;
// The limits of every compute capability from 7.0 on.
constexpr u32 kMostThreads = 1024;
constexpr u32 kMostBlockDepth = 64;
constexpr u32 kMostGridHeight = 65535;

struct Kernel {
  KernelCode code;
  std::vector<Parameter> parameters;
};

std::map<std::string, Kernel>& kernels() {
  static std::map<std::string, Kernel> all;
  return all;
}

enum class State { runnable, at_barrier, at_shuffle, exited };

struct Lane : Thread {
  void wait_in(State waiting) {
    state = waiting;
    scheduler = std::move(scheduler).resume();
  }

  const KernelCode* code = nullptr;
  std::vector<u8> local;
  State state = State::exited;
  u32 offered = 0, source = 0, members = 0, received = 0;
  boost::context::fiber fiber, scheduler;
};

// Their fibers last as long as the process, and run one kernel after another.
Lane& lane_at(u32 index) {
  static auto& lanes = *new std::deque<Lane>;
  while (lanes.size() <= index) {
    Lane& lane = lanes.emplace_back();
    lane.fiber = boost::context::fiber([&lane](boost::context::fiber&& scheduler) {
      lane.scheduler = std::move(scheduler);
      while (true) {
        lane.code->run(lane);
        lane.wait_in(State::exited);
      }
      return std::move(lane.scheduler);
    });
  }
  return lanes[index];
}

Dimensions position_in(const Dimensions& size, u64 index) {
  return {static_cast<u32>(index % size.x), static_cast<u32>(index / size.x % size.y),
          static_cast<u32>(index / size.x / size.y)};
}

class Grid {
 public:
  Grid(const KernelCode& code, Dimensions grid, Dimensions block, std::vector<u8>& parameters,
       const Gpu& gpu)
      : code_(code), grid_(grid), shared_(code.shared_bytes) {
    for (u32 i = 0; i < block.count(); ++i) {
      Lane& lane = *lanes_.emplace_back(&lane_at(i));
      lane.code = &code;
      lane.local.assign(code.local_bytes, kGarbage);
      static_cast<Thread&>(lane) = {position_in(block, i),
                                    block,
                                    {},
                                    grid,
                                    i % kWarp,
                                    gpu.space(),
                                    {{parameters.data(), parameters.size()},
                                     {shared_.data(), shared_.size()},
                                     {lane.local.data(), lane.local.size()},
                                     code.module}};
    }
  }

  // Launches take turns in the direction of their blocks, and blocks in that of their threads, so
  // that code which relies on either order shows.
  void run() {
    static bool is_reversed = false;
    is_reversed = !is_reversed;
    for (u64 i = 0; i < grid_.count(); ++i) {
      const Dimensions block = position_in(grid_, is_reversed ? grid_.count() - 1 - i : i);
      for (Lane* lane : lanes_) lane->ctaid = block;
      std::ranges::fill(shared_, kGarbage);
      goes_down_ = is_reversed == (i % 2 == 0);
      if (code_.synchronises) {
        run_fibers();
      } else {
        in_order(0, lanes_.size(), [&](u32 thread) { code_.run(*lanes_[thread]); });
      }
    }
  }

 private:
  template <class Visit>
  void in_order(u32 first, u32 end, const Visit& visit) const {
    for (u32 i = first; i < end; ++i) visit(goes_down_ ? end - 1 - (i - first) : i);
  }

  // A warp goes as far as it can before the next one starts.
  void run_fibers() {
    const auto is_at_barrier = [](const Lane* lane) { return lane->state == State::at_barrier; };
    do {
      for (Lane* lane : lanes_) lane->state = State::runnable;
      in_order(0, (lanes_.size() + kWarp - 1) / kWarp, [&](u32 warp) { run_warp(warp * kWarp); });
    } while (std::ranges::all_of(lanes_, is_at_barrier));
    for (const Lane* lane : lanes_) {
      if (lane->state == State::exited) continue;
      lane->fault(is_at_barrier(lane) ? "it waits at a barrier that other threads never reach"
                                      : "it waits in a shuffle that other lanes never reach");
    }
  }

  void run_warp(u32 first) {
    const u32 end = std::min<u32>(first + kWarp, lanes_.size());
    for (bool has_runnable = true; has_runnable;) {
      u32 shuffling = 0;
      in_order(first, end, [&](u32 thread) {
        Lane& lane = *lanes_[thread];
        if (lane.state == State::runnable) lane.fiber = std::move(lane.fiber).resume();
        if (lane.state == State::at_shuffle) shuffling |= 1U << lane.laneid;
      });
      has_runnable = false;
      for (u32 thread = first; thread < end; ++thread) {
        Lane& lane = *lanes_[thread];
        if (lane.state != State::at_shuffle || (lane.members & ~shuffling) != 0) continue;
        lane.received = lanes_[first + lane.source]->offered;
        lane.state = State::runnable;
        has_runnable = true;
      }
    }
  }

  const KernelCode& code_;
  const Dimensions grid_;
  std::vector<u8> shared_;
  std::vector<Lane*> lanes_;
  bool goes_down_ = false;
};

}  // namespace

void Thread::fault(const char* reason) const {
  refuse(boost::core::demangle(static_cast<const Lane*>(this)->code->name),
         "thread ({}, {}, {}) of block ({}, {}, {}): {}", tid.x, tid.y, tid.z, ctaid.x, ctaid.y,
         ctaid.z, reason);
}

void Thread::bad_access(const char* space, u64 address, u64 bytes) const {
  fault(fmt::format("its access of {} bytes at {:#x} is {} {} memory", bytes, address,
                    address % bytes != 0 ? "misaligned in" : "outside", space)
            .c_str());
}

u8* Thread::outside_allocations(u64 address, u64 bytes, bool is_generic) const {
  for (const Space space : {kShared, kLocal, kModule}) {
    if ((is_generic || space == kModule) && (address ^ window(space)) >> kWindowShift == 0)
      return at(space, address - window(space), bytes);
  }
  bad_access("this GPU's allocated", address, bytes);
}

void Thread::barrier() { static_cast<Lane*>(this)->wait_in(State::at_barrier); }

u32 Thread::shuffle(u32 value, u32 source_lane, u32 members) {
  if ((members >> laneid & members >> source_lane & 1) == 0)
    fault("a shuffle's mask lacks the lane, or its source");
  Lane& lane = *static_cast<Lane*>(this);
  lane.offered = value;
  lane.source = source_lane;
  lane.members = members;
  lane.wait_in(State::at_shuffle);
  return lane.received;
}

bool add_kernel(const KernelCode& code, std::initializer_list<Parameter> parameters) {
  kernels()[code.name] = {code, parameters};
  return true;
}

std::function<void()> prepare_grid(const std::string& name, Dimensions grid, Dimensions block,
                                   void** arguments, const Gpu& gpu) {
  constexpr const char* kCall = "cudaLaunchKernel";
  const auto found = kernels().find(name);
  require(found != kernels().end(), kCall, "the PTX has no {}", name);
  const Kernel& kernel = found->second;
  if (grid.count() == 0 || grid.x > INT32_MAX || std::max(grid.y, grid.z) > kMostGridHeight ||
      block.count() == 0 || block.z > kMostBlockDepth ||
      block.count() > std::min(kMostThreads, kernel.code.most_threads)) {
    refuse(kCall, "{}x{}x{} blocks of {}x{}x{} threads are outside the limits of {}", grid.x,
           grid.y, grid.z, block.x, block.y, block.z, boost::core::demangle(name.c_str()));
  }
  std::vector<u8> parameters;
  for (const auto [offset, bytes] : kernel.parameters) {
    parameters.resize(offset + bytes, kGarbage);
    std::memcpy(&parameters[offset], *arguments++, bytes);
  }
  return
      [=, &code = kernel.code, &gpu]() mutable { Grid(code, grid, block, parameters, gpu).run(); };
}

}  // namespace learner::simulator
