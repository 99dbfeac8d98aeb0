#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/owned.hpp"
#include "base/shape.hpp"
#include "compiler/graph/op.hpp"
#include "compiler/plan/plan.hpp"

namespace learner::backend {

// What the compute stream does. In `exchange` it stands still for other ranks.
enum class TimeUse { idle, compute, exchange };

// The nanoseconds that a compute stream has spent, by the clock of its device. It starts as zeros.
struct TimeLedger {
  LEARNER_KERNEL void turn_to(TimeUse next, std::uint64_t now) {
    if (use == TimeUse::compute) compute += now - since;
    if (use == TimeUse::exchange) exchange += now - since;
    since = now;
    use = next;
  }

  std::uint64_t compute, exchange, since;
  TimeUse use;
};

enum class MemoryKind {
  device,
  exchange,  // Device memory that collectives send from.
  pinned,    // Host memory that a stream can copy while the host goes on.
};

// Freeing waits for the device's queued work. The device must outlive its memory.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// A point in a stream. Waiting for one that was never recorded does not wait.
class Event {
 public:
  virtual ~Event() = default;
};

// The time at which a stream reached a point. It can be read once the stream has.
class Timestamp {
 public:
  virtual ~Timestamp() = default;
  virtual double seconds_since(const Timestamp& earlier) const = 0;
};

// Queues one op on the stream that it was prepared for.
using Kernel = std::function<void()>;

struct BoundOp {
  const compiler::Op* op;
  compiler::Arguments arguments;
};

// Memory, and streams of work that run in order. Only one thread calls a device.
class Device : Immovable {
 public:
  virtual ~Device() = default;

  virtual std::string description() const = 0;
  virtual compiler::Target target() const = 0;
  // Equal for two devices whose library kernels give the same bits.
  virtual std::string kernel_identity() const = 0;

  // Makes it the calling thread's device, as it is of the thread that opened it.
  virtual void make_current() {}

  // The device memory that this rank can still allocate, and then run.
  virtual Index free_bytes() const = 0;
  // The bytes are aligned to kAlignment, and not cleared.
  virtual Memory allocate(std::size_t bytes, MemoryKind kind) = 0;
  virtual void clear(compiler::StreamId stream, std::byte* to, std::size_t bytes) = 0;
  // Between any two kinds of memory, ordinary host memory included.
  virtual void copy(compiler::StreamId stream, void* to, const void* from, std::size_t bytes) = 0;

  virtual std::unique_ptr<Event> make_event() = 0;
  virtual void record(compiler::StreamId stream, Event& event) = 0;
  // Later work on the stream waits for the event's latest record.
  virtual void wait(compiler::StreamId stream, const Event& event) = 0;

  virtual std::unique_ptr<Timestamp> stamp(compiler::StreamId stream) = 0;
  // The host waits, for one event or for all streams.
  virtual void synchronize(const Event& event) = 0;
  virtual void synchronize() = 0;

  // Does everything that can be done before the first launch. `op` outlives the kernel.
  virtual Kernel prepare(const compiler::Op& op, const compiler::Arguments& arguments,
                         compiler::StreamId stream) = 0;

  // For the ops of a sweep, on the compute stream. As it stands, it runs them in turn.
  virtual Kernel prepare_sweep(const std::vector<BoundOp>& ops, const compiler::Sweep& sweep);

  // A cheaper way to queue the same work many times, where the device has one. The work must start
  // from the compute stream and return to it, and consist of kernels and the events between them.
  virtual Kernel capture(Kernel work) { return work; }

  // What the compute stream does from here on. It may be captured. As they stand, these two suit a
  // device that computes on the calling thread.
  virtual void spend_time_on(TimeUse use);
  // After the work that is queued.
  virtual TimeLedger time_ledger() { return ledger_; }

 private:
  TimeLedger ledger_{};
};

// Memory that grows to the largest size that it is asked for.
class Buffer {
 public:
  Buffer(Device& device, MemoryKind kind) : device_(device), kind_(kind) {}

  std::byte* get() const { return memory_.get(); }

  // If it must grow, it waits for the device, and its contents are lost.
  void reserve(std::size_t bytes);
  // The same, but the contents stay, and the new bytes are zeros.
  void extend(std::size_t bytes);

 private:
  Device& device_;
  MemoryKind kind_;
  Memory memory_;
  std::size_t bytes_ = 0;
};

// Copies to and from ordinary host memory, after the work that is queued. Both wait for the copy.
void download(Device& device, void* to, const void* from, std::size_t bytes);
void upload(Device& device, void* to, const void* from, std::size_t bytes);

// Queues work of that stream after what the compute stream has so far, and before what it gets
// next.
void run_in_turn(Device& device, compiler::StreamId stream, const Kernel& work);

// The shortest of several runs of work on the compute stream.
double least_seconds(Device& device, const Kernel& work, int runs);

// From -1 to 1, and exact in every precision.
float random_value(std::uint64_t seed, Index index);

// Fills device memory with those. Work is timed on them, because a device draws less power for
// zeros and may then run faster.
void fill_with_random_values(Device& device, const compiler::Arguments::Operand& operand,
                             Index count, std::uint64_t seed);

}  // namespace learner::backend
