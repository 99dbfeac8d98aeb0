#include "compiler/ops/collectives.hpp"

namespace learner::compiler::ops {

OpTraits AddPieces::traits() const { return {.name = "AddPieces"}; }

}  // namespace learner::compiler::ops
