#pragma once

#include <functional>
#include <string>

#include "simulator/gpu.hpp"
#include "simulator/ptx.hpp"

namespace learner::simulator {

// Checks a launch of the kernel with that mangled name, and copies its arguments.
std::function<void()> prepare_grid(const std::string& name, Dimensions grid, Dimensions block,
                                   void** arguments, const Gpu& gpu);

}  // namespace learner::simulator
