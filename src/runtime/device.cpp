#include "runtime/device.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace learner {

void Device::spend_time_on(TimeUse use) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  ledger_.turn_to(use, now.count());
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

}  // namespace learner
