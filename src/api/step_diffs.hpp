#pragma once

#include "api/live_net.hpp"

namespace learner::api {

// What a solver's steps leave in the `diff` of its net's parameters. Each is fetched from the
// device only when a script looks at it.

// Between a step's backward pass and its update.
void show_gradients(LiveNet& net, engine::Net& steps);
// Gives the update the gradients that the script may have changed. All ranks call it.
void take_edited_gradients(engine::Replica& replica, engine::Net& steps);

// Caffe's update leaves what it has subtracted from the weights.
void show_updates(LiveNet& net, const std::shared_ptr<const backend::State::HeldWeights>& before);
// Lets go of those weights before the next step, so that it need not copy them.
void forget_updates(engine::Replica& replica);

}  // namespace learner::api
