#include "backend/runtime/device.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "base/random.hpp"
#include "compiler/ops/values.hpp"

namespace learner::backend {

using compiler::StreamId;

namespace {

constexpr Index kPeriod = 65521;  // A prime, so that neighbouring rows of a tensor differ.

}  // namespace

Kernel Device::prepare_sweep(const std::vector<BoundOp>& ops, const compiler::Sweep& /*sweep*/) {
  std::vector<Kernel> kernels;
  kernels.reserve(ops.size());
  for (const auto& [op, arguments] : ops)
    kernels.push_back(prepare(*op, arguments, compiler::StreamId::compute));
  return [kernels] {
    for (const Kernel& kernel : kernels) kernel();
  };
}

void Device::spend_time_on(TimeUse use) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  ledger_.turn_to(use, now.count());
}

void Buffer::reserve(std::size_t bytes) {
  if (memory_ && bytes <= bytes_) return;
  if (memory_) device_.synchronize();
  memory_.reset();
  memory_ = device_.allocate(bytes, kind_);
  bytes_ = bytes;
}

void Buffer::extend(std::size_t bytes) {
  if (memory_ && bytes <= bytes_) return;
  Memory larger = device_.allocate(bytes, kind_);
  device_.clear(StreamId::compute, larger.get(), bytes);
  if (memory_) device_.copy(StreamId::compute, larger.get(), memory_.get(), bytes_);
  device_.synchronize();
  memory_ = std::move(larger);
  bytes_ = bytes;
}

void download(Device& device, void* to, const void* from, std::size_t bytes) {
  device.synchronize();  // A copy to ordinary memory blocks, and only this has a deadline.
  device.copy(StreamId::compute, to, from, bytes);
  device.synchronize();
}

void upload(Device& device, void* to, const void* from, std::size_t bytes) {
  device.copy(StreamId::compute, to, from, bytes);
  device.synchronize();
}

void run_in_turn(Device& device, StreamId stream, const Kernel& work) {
  if (stream == StreamId::compute) return work();
  const std::unique_ptr<Event> turn = device.make_event();
  device.record(StreamId::compute, *turn);
  device.wait(stream, *turn);
  work();
  device.record(stream, *turn);
  device.wait(StreamId::compute, *turn);
}

double least_seconds(Device& device, const Kernel& work, int runs) {
  double least = INFINITY;
  for (int run = 0; run < runs; ++run) {
    const std::unique_ptr<Timestamp> begin = device.stamp(StreamId::compute);
    work();
    const std::unique_ptr<Timestamp> end = device.stamp(StreamId::compute);
    device.synchronize();
    least = std::min(least, end->seconds_since(*begin));
  }
  return least;
}

float random_value(std::uint64_t seed, Index index) {
  return (static_cast<float>(Random(seed).below(index % kPeriod, 255)) - 127) / 128;
}

void fill_with_random_values(Device& device, const compiler::Arguments::Operand& operand,
                             Index count, std::uint64_t seed) {
  const Index drawn = std::min(count, kPeriod);
  std::vector<std::byte> block(drawn * compiler::size_of(operand.type));
  const ops::Out values(compiler::Arguments::Operand{block.data(), operand.type});
  for (Index i = 0; i < drawn; ++i) ops::write_value(values + i, random_value(seed, i));
  auto* data = static_cast<std::byte*>(operand.data);
  device.copy(StreamId::compute, data, block.data(), block.size());
  const std::size_t bytes = count * compiler::size_of(operand.type);
  for (std::size_t done = block.size(); done < bytes; done *= 2)
    device.copy(StreamId::compute, data + done, data, std::min(done, bytes - done));
}

}  // namespace learner::backend
