#pragma once

#include <string>
#include <vector>

#include "compiler/passes/target.hpp"
#include "compiler/plan/program.hpp"

namespace learner::engine {

// What one rank allocates.
struct MemoryUse {
  std::size_t device_bytes() const { return weights + history + arena + buffers; }

  std::size_t weights = 0, history = 0, arena = 0;
  std::size_t buffers = 0;  // Gradients and what their exchange needs, input slots and constants.
  // On the host:
  std::size_t offloaded = 0;
  std::size_t staging = 0;  // Snapshots on their way out, and a GPU's batches on their way in.
};

// What memory fitting did to one net, beyond what its program shows.
struct MemoryFitSummary {
  double slowdown = 1;  // The expected step time, relative to that without memory fitting.
  // Why the batch cannot be split into micro-batches, if that was tried.
  std::string obstacle = {};
};

// The name is marked if the op is recomputed.
std::string op_name(const compiler::Node& node);

// The device's total and its parts.
std::string memory_text(const MemoryUse& use);

std::string not_split_text(const MemoryFitSummary& memory_fit);

// The time of the recomputed ops, as a fraction of the forward pass.
double recomputed_share(const compiler::Program& program, const compiler::Target::Speeds& speeds);

// Log lines that say what memory fitting did to a net. There are none if it did nothing.
std::vector<std::string> memory_fit_lines(const compiler::Program& program, Index micro_batch_size,
                                          const MemoryFitSummary& memory_fit,
                                          const compiler::Target::Speeds& speeds);

// A line for each of the few largest tensors in the arena.
std::vector<std::string> largest_tensors(const compiler::Program& program);

}  // namespace learner::engine
