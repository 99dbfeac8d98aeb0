#pragma once

#include <cstdint>

#include "base/shape.hpp"

namespace learner {

// What a rank asks of the whole job. These are floats because they are summed with the gradients.
struct Requests {
  float stop = 0;
  float snapshot = 0;
};

// What the solver's schedules give one step.
struct StepSize {
  float rate = 0;
  float momentum = 0;
  float history_gain = 1;  // What a warm-up multiplies the history by, beside the momentum.
  float correction = 1;    // Adam's factor of the rate, for means that started at 0.
};

// All that changes from one pass to the next, apart from the batch. It travels at the head of the
// batch and is read from device memory, so that a plan's launches never change.
struct PassValues {
  std::uint64_t seed = 0;
  Index first_sample = 0;  // The global number of the batch's first sample.
  StepSize size = {};
  std::int32_t pass = 0;  // Within the step, which has one for each slice of each batch.
  Requests requests = {};
};

// The first bad value that a kernel met in the user's data.
struct Fault {
  Index first_sample;  // Of the batch.
  Index position;      // Within the tensor.
  float value;
  std::int32_t is_set;
};

}  // namespace learner
