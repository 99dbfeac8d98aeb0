#pragma once

#include <string>

#include "layers/net.hpp"
#include "plan/program.hpp"

namespace learner {

// What one rank allocates.
struct MemoryUse {
  std::size_t device_bytes() const { return weights + history + arena + buffers; }

  std::size_t weights, history, arena;
  std::size_t buffers;  // Gradients, input slots and constants.
};

// Shapes, ops, memory and traffic, for people and for programs.
std::string plan_text(const Net& net, const ParameterTable& table, const Program& program,
                      const MemoryUse& memory);
std::string plan_json(const Net& net, const ParameterTable& table, const Program& program,
                      const MemoryUse& memory);

}  // namespace learner
