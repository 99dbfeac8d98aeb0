#pragma once

#include "train/budget.hpp"

namespace learner::cli {

// What --memory_limit, --lms and --lms_frac ask for.
MemoryWish memory_wish();

}  // namespace learner::cli
