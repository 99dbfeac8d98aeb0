#include "ops/convert_type.hpp"

namespace learner::ops {

OpTraits ConvertType::traits() const { return {.name = "ConvertType"}; }

}  // namespace learner::ops
