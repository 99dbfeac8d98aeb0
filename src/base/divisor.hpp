#pragma once

#include <bit>
#include <cstdint>

#include "base/shape.hpp"

namespace learner {

// Divides by multiplying, which is several times faster on both devices. The divisor is positive,
// and both numbers are at most kMaxElements.
class Divisor {
 public:
  explicit Divisor(Index divisor)
      : divisor_(static_cast<std::uint32_t>(divisor)),
        shift_(31 + static_cast<std::uint32_t>(std::bit_width(divisor_ - 1))),
        factor_(static_cast<std::uint32_t>(divide_up<std::uint64_t>(1ULL << shift_, divisor_))) {}

  LEARNER_KERNEL int quotient(Index number) const {
    return static_cast<int>(std::uint64_t{static_cast<std::uint32_t>(number)} * factor_ >> shift_);
  }
  LEARNER_KERNEL int remainder(Index number) const {
    return static_cast<int>(number) - quotient(number) * static_cast<int>(divisor_);
  }

 private:
  std::uint32_t divisor_, shift_, factor_;
};

}  // namespace learner
