#pragma once

#include "graph/pass_values.hpp"

namespace learner {

enum class SignalEffect { none, stop, snapshot };

// From now on, `signal` makes a request in place of ending the process.
void handle_signal(int signal, SignalEffect effect);

// The requests since the last call.
Requests take_signal_requests();

}  // namespace learner
