#include "runtime/device.hpp"

#include <algorithm>
#include <cmath>

namespace learner {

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
