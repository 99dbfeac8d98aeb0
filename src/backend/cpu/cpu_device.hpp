#pragma once

#include <memory>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/functors.hpp"
#include "backend/runtime/device.hpp"
#include "compiler/passes/target.hpp"
#include "distributed/comm/world.hpp"

namespace learner::backend::cpu {

struct Settings {
  compiler::Precision precision = compiler::Precision::fp32;  // Never tf32.
  InstructionSet instructions = best_instruction_set();       // For the functors.
  Bf16Arithmetic bf16 = Bf16Arithmetic::native;
  // Uses the same gradient buckets as a GPU, even on one host. The buckets decide the order of the
  // sums over ranks.
  bool always_overlaps = false;
};

// For the current number of compute threads.
compiler::Target target(const Settings& settings = {});

// Returns the work that runs any op on the CPU.
Work prepare_work(const compiler::Op& op, const compiler::Arguments& arguments,
                  compiler::StreamId stream, distributed::World& world,
                  const Settings& settings = {});

Work prepare_sweep_work(const std::vector<BoundOp>& ops, const compiler::Sweep& sweep,
                        const Settings& settings = {});

std::unique_ptr<Device> make_device(distributed::World& world, int threads,
                                    const Settings& settings = {});

}  // namespace learner::backend::cpu
