#pragma once

#include "ops/lanes.hpp"

namespace learner::cpu {

// What a convolution does to its sums before it stores them.
struct Epilogue {
  template <class V>
  LEARNER_KERNEL V operator()(V sum, Index channel) const {
    if (bias != nullptr) sum += ops::load<V>(bias + channel);
    return rectifies ? ops::select(sum < 0.0F, V{}, sum) : sum;
  }
  Epilogue from(Index channel) const {
    return {bias != nullptr ? bias + channel : nullptr, rectifies};
  }

  const float* bias = nullptr;
  bool rectifies = false;
};

}  // namespace learner::cpu
