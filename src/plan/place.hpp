#pragma once

#include "plan/plan.hpp"

namespace learner {

// Gives the arena tensors and the steps' scratch memory their offsets. Two of them share bytes only
// if their lifetimes are apart, or if an op overwrites an input that dies with it.
void place(Plan& plan);

}  // namespace learner
