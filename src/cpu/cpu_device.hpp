#pragma once

#include <memory>

#include "comm/world.hpp"
#include "cpu/kernels.hpp"
#include "runtime/device.hpp"

namespace learner::cpu {

std::unique_ptr<Device> make_device(World& world, int threads, const Settings& settings = {});

}  // namespace learner::cpu
