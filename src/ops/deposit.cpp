#include "ops/deposit.hpp"

namespace learner::ops {

OpTraits Deposit::traits() const { return {.name = "Deposit"}; }

}  // namespace learner::ops
