#include "cpu/winograd_transforms.hpp"

#include <array>

namespace learner::cpu::winograd {
namespace {

std::array<RunTransform, kInstructionSets> transformers;

}  // namespace

RunTransform transformer(InstructionSet instructions) {
  return transformers.at(static_cast<std::size_t>(instructions));
}

bool add_transformer(InstructionSet instructions, RunTransform run) {
  transformers.at(static_cast<std::size_t>(instructions)) = run;
  return true;
}

}  // namespace learner::cpu::winograd
