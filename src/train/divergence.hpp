#pragma once

#include <string>

#include "engine/replica.hpp"

namespace learner {

// Runs a step of the training net again, unfused and without its update, and says which layer first
// gave values that are not finite. All ranks call it, once no other runner uses the session's
// arena.
std::string find_divergence(Replica& replica, NetSpec net, Index first_sample);

}  // namespace learner
