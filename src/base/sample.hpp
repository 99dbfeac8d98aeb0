#pragma once

// What the loader and the plan that it feeds agree on.

#include <cstdint>

#include "base/shape.hpp"

namespace learner {

// What a record holds, before any crop.
struct SampleFormat {
  Shape shape;  // (C, H, W)
  bool is_float = false;
};

// Where the loader cut a sample from its image, and whether it then mirrored it.
struct SampleWindow {
  std::int32_t y, x, mirrored;
};

}  // namespace learner
