#pragma once

#include <typeinfo>

#include "backend/runtime/kernel_table.hpp"

namespace learner::backend::cpu {

enum class InstructionSet { baseline, avx2, avx512 };
constexpr std::size_t kInstructionSets = 3;

// The widest instruction set that both this processor and this build support.
InstructionSet best_instruction_set();

using RunFunctors = void (*)(const compiler::Op&, const compiler::Arguments&);

const KernelTable<RunFunctors>& functor_table(InstructionSet instructions);

void add_functors(InstructionSet instructions, const std::type_info& op, RunFunctors run);

}  // namespace learner::backend::cpu
