#pragma once

#include <string>

#include "engine/net.hpp"

namespace learner::train {

// Runs the step of the training net that starts at that sample again, unfused and without its
// update, and says which layer first gave values that are not finite. All ranks call it.
std::string find_divergence(distributed::World& world, engine::Net& net, Index first_sample);

}  // namespace learner::train
