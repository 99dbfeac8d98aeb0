#include "compiler/ops/collectives.hpp"

namespace learner::ops {

OpTraits AddPieces::traits() const { return {.name = "AddPieces"}; }

}  // namespace learner::ops
