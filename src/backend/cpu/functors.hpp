#pragma once

#include <typeinfo>

#include "backend/runtime/kernel_table.hpp"

namespace learner::cpu {

enum class InstructionSet { baseline, avx2, avx512 };
constexpr std::size_t kInstructionSets = 3;

// The widest that this processor runs.
InstructionSet best_instruction_set();

using RunFunctors = void (*)(const Op&, const Arguments&);

const KernelTable<RunFunctors>& functor_table(InstructionSet instructions);

void add_functors(InstructionSet instructions, const std::type_info& op, RunFunctors run);

}  // namespace learner::cpu
