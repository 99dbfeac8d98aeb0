#pragma once

#include <memory>

#include "comm/world.hpp"
#include "cpu/functors.hpp"
#include "runtime/device.hpp"

namespace learner::cpu {

std::unique_ptr<Device> make_device(World& world, int threads,
                                    InstructionSet instructions = best_instruction_set());

}  // namespace learner::cpu
