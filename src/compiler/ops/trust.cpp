#include "compiler/ops/trust.hpp"

namespace learner::compiler::ops {

OpTraits PieceSums::traits() const { return {.name = "PieceSums"}; }
OpTraits TrustRates::traits() const { return {.name = "TrustRates"}; }

}  // namespace learner::compiler::ops
