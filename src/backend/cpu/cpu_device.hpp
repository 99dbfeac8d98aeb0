#pragma once

#include <memory>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/functors.hpp"
#include "backend/runtime/device.hpp"
#include "compiler/passes/target.hpp"
#include "distributed/comm/world.hpp"

namespace learner::cpu {

struct Settings {
  Precision precision = Precision::fp32;                 // Never tf32.
  InstructionSet instructions = best_instruction_set();  // Of the functors.
  Bf16Arithmetic bf16 = Bf16Arithmetic::native;
  // Buckets as on a GPU, also on one host. They decide the order of the sums over ranks.
  bool always_overlaps = false;
};

// For the current number of compute threads.
Target target(const Settings& settings = {});

// The CPU's way to run any op.
Work prepare_work(const Op& op, const Arguments& arguments, StreamId stream, World& world,
                  const Settings& settings = {});

std::unique_ptr<Device> make_device(World& world, int threads, const Settings& settings = {});

}  // namespace learner::cpu
