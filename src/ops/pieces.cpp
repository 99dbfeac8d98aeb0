#include "ops/pieces.hpp"

namespace learner::ops {

OpTraits AddPieces::traits() const { return {.name = "AddPieces"}; }

}  // namespace learner::ops
