#pragma once

#include <functional>
#include <string>

#include "graph/op.hpp"

namespace learner {

// What planning needs to know of a kind of device. Getting one needs no such device.
struct Target {
  std::string name;
  // The arena bytes that the device's kernel for an op uses while it runs: the op's own scratch,
  // or a library's workspace and packed operands.
  std::function<std::size_t(const Op&)> scratch_bytes;
};

}  // namespace learner
