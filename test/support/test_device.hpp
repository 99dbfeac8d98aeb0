#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>

#include "backend/cpu/cpu_device.hpp"
#include "backend/runtime/device.hpp"
#include "support/namespaces.hpp"

namespace learner::testing {

// The CPU's kernels under a GPU's rules. Work is queued, and the streams run it late and in a
// seeded random order that only events restrict. Device memory is capped, starts as NaNs, cannot be
// touched by the host, and stays inaccessible once it is freed. It rounds to bf16 on any
// processor. Captured work is recorded once and then replayed, as a CUDA graph is.
class TestDevice : public Device {
 public:
  using Work = std::function<void()>;

  static constexpr std::size_t kUsualCapacity = std::size_t{1} << 30;

  TestDevice(World& world, unsigned seed, std::size_t capacity = kUsualCapacity);
  TestDevice(World& world, unsigned seed, Precision precision,
             std::size_t capacity = kUsualCapacity)
      : TestDevice(world, seed, capacity) {
    settings_.precision = precision;
  }
  ~TestDevice() override;

  std::string description() const override { return "test device"; }
  Target target() const override;
  std::string kernel_identity() const override { return description(); }

  Index free_bytes() const override { return static_cast<Index>(capacity_ - used_bytes_); }
  Memory allocate(std::size_t bytes, MemoryKind kind) override;
  void clear(StreamId stream, std::byte* to, std::size_t bytes) override;
  void copy(StreamId stream, void* to, const void* from, std::size_t bytes) override;

  std::unique_ptr<Event> make_event() override;
  void record(StreamId stream, Event& event) override;
  void wait(StreamId stream, const Event& event) override;
  // Its clock counts a second for each task that any stream has run.
  std::unique_ptr<Timestamp> stamp(StreamId stream) override;
  void synchronize(const Event& event) override;
  void synchronize() override;

  Kernel prepare(const Op& op, const Arguments& arguments, StreamId stream) override;

  Kernel capture(Kernel work) override;

  std::size_t replays() const { return replays_; }
  std::size_t peak_bytes() const { return peak_bytes_; }

 protected:
  virtual Work work_for(const Op& op, const Arguments& arguments);

 private:
  // The point at which a stream has run `tasks` tasks.
  struct Point : Event {
    std::size_t stream = 0;
    std::size_t tasks = 0;
  };
  struct Task {
    Work work;
    Point after = {};
  };
  struct Queue {
    std::deque<Task> tasks;
    std::size_t finished = 0;
  };
  struct Block {
    std::size_t bytes;
    MemoryKind kind;
    bool is_freed = false;
  };

  struct Recording {
    std::vector<Work> calls = {};
    std::set<const Event*> events = {};
    std::set<StreamId> streams = {StreamId::compute};
  };

  // True if a capture took the call, to make it later.
  bool is_recorded(StreamId stream, Work call);
  bool has_passed(const Point& point) const {
    return queues_[point.stream].finished >= point.tasks;
  }
  Point end_of(std::size_t stream) const;
  const Block* block_of(const void* address) const;
  void enqueue(StreamId stream, Task task);
  void run_until(const std::function<bool()>& done);
  void protect_device_memory(int protection);

  World& world_;
  cpu::Settings settings_{.bf16 = cpu::Bf16Arithmetic::via_fp32};
  std::optional<Recording> recording_;
  std::size_t replays_ = 0;
  std::mt19937 random_;
  const std::size_t capacity_;
  std::size_t used_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
  std::map<std::byte*, Block, std::less<>> blocks_;
  std::array<Queue, kStreamCount> queues_;
};

}  // namespace learner::testing
