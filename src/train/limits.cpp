#include "train/limits.hpp"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "runtime/random_values.hpp"

namespace learner {
namespace {

// Of a probe on a typical device of the kind.
constexpr double kProbeSeconds = 0.01;
constexpr int kRuns = 6;

class Probe {
 public:
  explicit Probe(Device& device) : device_(device) {}

  Arguments::Operand random_values(Index count, ElementType type) {
    const Arguments::Operand values{
        memory_.emplace_back(device_.allocate(count * size_of(type), MemoryKind::device)).get(),
        type};
    fill_with_random_values(device_, values, count, memory_.size());
    return values;
  }

  double seconds_for(const Op& op, Arguments arguments) {
    arguments.scratch_bytes = device_.target().scratch_bytes(op);
    arguments.scratch =
        memory_.emplace_back(device_.allocate(arguments.scratch_bytes, MemoryKind::device)).get();
    return least_seconds(device_, device_.prepare(op, arguments, StreamId::compute), kRuns);
  }

 private:
  Device& device_;
  std::vector<Memory> memory_;
};

double measure_flops(Device& device, double seconds) {
  const Target target = device.target();
  const auto side = round_up<Index>(std::lround(std::cbrt(target.speeds.flops * seconds / 2)), 256);
  const ElementType type =
      target.precision == Precision::bf16 ? ElementType::bf16 : ElementType::f32;
  const ops::MatMul product({side, side, side, false, false, {type, type}});
  Probe probe(device);
  const auto matrix = [&] { return probe.random_values(side * side, type); };
  return product.traits().flops / probe.seconds_for(product, {{matrix(), matrix()}, {matrix()}});
}

// In place, so that a processor does not also read what it is about to write.
double measure_memory_bytes(Device& device, double seconds) {
  constexpr double kMostBytes = 1 << 29;
  const double bytes = std::min(device.target().speeds.memory_bytes * seconds, kMostBytes);
  const auto count = static_cast<Index>(bytes / sizeof(float));
  Probe probe(device);
  const Arguments::Operand values = probe.random_values(count, ElementType::f32);
  return 2 * bytes /
         probe.seconds_for(ops::Elementwise<ops::Linear>({-1, 0}, count), {{values}, {values}});
}

}  // namespace

DeviceLimits measure_limits(Device& device) {
  const auto measure = [&](auto probe, double typical_rate) {
    // A device that is far slower than is typical, as a simulated one is, gets only a short probe.
    const double rough = probe(device, kProbeSeconds / 1000);
    return rough < typical_rate / 100 ? rough : probe(device, kProbeSeconds);
  };
  const Target::Speeds typical = device.target().speeds;
  return {measure(measure_flops, typical.flops),
          measure(measure_memory_bytes, typical.memory_bytes)};
}

}  // namespace learner
