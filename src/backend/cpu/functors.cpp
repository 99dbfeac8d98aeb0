#include "backend/cpu/functors.hpp"

namespace learner::cpu {
namespace {

KernelTable<RunFunctors>& table_for(InstructionSet instructions) {
  static std::map<InstructionSet, KernelTable<RunFunctors>> tables;
  return tables[instructions];
}

}  // namespace

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return InstructionSet::avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return InstructionSet::avx2;
#endif
  return InstructionSet::baseline;
}

const KernelTable<RunFunctors>& functor_table(InstructionSet instructions) {
  return table_for(instructions);
}

void add_functors(InstructionSet instructions, const std::type_info& op, RunFunctors run) {
  table_for(instructions).add(op, run);
}

}  // namespace learner::cpu
