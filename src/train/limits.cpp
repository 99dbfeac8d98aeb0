#include "train/limits.hpp"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"

namespace learner {
namespace {

// Of a probe on a typical device of the kind.
constexpr double kProbeSeconds = 0.01;
constexpr int kRuns = 4;

class Probe {
 public:
  explicit Probe(Device& device) : device_(device) {}

  Arguments::Operand zeros(Index count, ElementType type) {
    const std::size_t bytes = count * size_of(type);
    std::byte* data = memory_.emplace_back(device_.allocate(bytes, MemoryKind::device)).get();
    device_.clear(StreamId::compute, data, bytes);
    return {data, type};
  }

  double least_seconds(const Op& op, Arguments arguments) {
    arguments.scratch_bytes = device_.target().scratch_bytes(op);
    arguments.scratch =
        memory_.emplace_back(device_.allocate(arguments.scratch_bytes, MemoryKind::device)).get();
    const Kernel kernel = device_.prepare(op, arguments, StreamId::compute);
    double least = INFINITY;
    for (int run = 0; run < kRuns; ++run) {
      const std::unique_ptr<Timestamp> begin = device_.stamp(StreamId::compute);
      kernel();
      const std::unique_ptr<Timestamp> end = device_.stamp(StreamId::compute);
      device_.synchronize();
      least = std::min(least, end->seconds_since(*begin));
    }
    return least;
  }

 private:
  Device& device_;
  std::vector<Memory> memory_;
};

double measure_flops(Device& device) {
  const Target target = device.target();
  const auto side =
      round_up<Index>(std::lround(std::cbrt(target.speeds.flops * kProbeSeconds / 2)), 256);
  const ElementType type =
      target.precision == Precision::bf16 ? ElementType::bf16 : ElementType::f32;
  const ops::MatMul product({side, side, side, false, false, {type, type}});
  Probe probe(device);
  const auto matrix = [&] { return probe.zeros(side * side, type); };
  return product.traits().flops / probe.least_seconds(product, {{matrix(), matrix()}, {matrix()}});
}

// In place, so that a processor does not also read what it is about to write.
double measure_memory_bytes(Device& device) {
  constexpr double kMostBytes = 1 << 29;
  const double bytes = std::min(device.target().speeds.memory_bytes * kProbeSeconds, kMostBytes);
  const auto count = static_cast<Index>(bytes / sizeof(float));
  Probe probe(device);
  const Arguments::Operand values = probe.zeros(count, ElementType::f32);
  return 2 * bytes /
         probe.least_seconds(ops::Elementwise<ops::Linear>({2, 0}, count), {{values}, {values}});
}

}  // namespace

DeviceLimits measure_limits(Device& device) {
  return {measure_flops(device), measure_memory_bytes(device)};
}

}  // namespace learner
