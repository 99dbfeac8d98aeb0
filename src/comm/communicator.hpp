#pragma once

#include "base/shape.hpp"

namespace learner {

// Carries a plan's collectives, as work of the communication stream.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Sums in place. Every rank gets the same bits.
  virtual void all_reduce(float* values, Index count) = 0;
};

}  // namespace learner
