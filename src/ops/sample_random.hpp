#pragma once

#include "base/random.hpp"
#include "graph/pass_values.hpp"

namespace learner::ops {

// The draws of one layer for one pass. A value's draw is numbered by its place in the endless
// tensor that all the run's batches would make if they were joined along the first axis, so it is
// the same however the samples are spread over ranks and passes.
struct SampleRandom {
  SampleRandom(std::uint64_t layer_key, Index count, Index batch)
      : layer_key(layer_key), values_per_sample(count % batch == 0 ? count / batch : count) {}

  LEARNER_KERNEL Random generator(const PassValues& pass) const {
    return Random(pass.seed).fork(layer_key);
  }
  // `index` counts within this pass's tensor, in Caffe's order.
  LEARNER_KERNEL std::uint64_t number(const PassValues& pass, Index index) const {
    return static_cast<std::uint64_t>(pass.first_sample) * values_per_sample + index;
  }

  std::uint64_t layer_key;
  std::uint64_t values_per_sample;
};

}  // namespace learner::ops
