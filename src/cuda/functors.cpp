#include "cuda/functors.hpp"

#include "runtime/kernel_table.hpp"

namespace learner::cuda {
namespace {

KernelTable<RunFunctors>& table() {
  static KernelTable<RunFunctors> runs;
  return runs;
}

}  // namespace

RunFunctors find_functors(const Op& op) { return table().find(op); }

void add_functors(const std::type_info& op, RunFunctors run) { table().add(op, run); }

}  // namespace learner::cuda
