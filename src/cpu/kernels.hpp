#pragma once

#include "comm/world.hpp"
#include "cpu/functors.hpp"
#include "cpu/products.hpp"
#include "passes/target.hpp"

namespace learner::cpu {

struct Settings {
  Precision precision = Precision::fp32;                 // Never tf32.
  InstructionSet instructions = best_instruction_set();  // Of the functors.
  Bf16Products bf16 = Bf16Products::native;
  // Buckets as on a GPU, also on one host. They decide the order of the sums over ranks.
  bool always_overlaps = false;
};

// For the current number of compute threads.
Target target(const Settings& settings = {});

// The CPU's way to run any op.
Work prepare_work(const Op& op, const Arguments& arguments, StreamId stream, World& world,
                  const Settings& settings = {});

}  // namespace learner::cpu
