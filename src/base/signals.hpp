#pragma once

namespace learner {

enum class SignalEffect { none, stop, snapshot };

// From now on, `signal` makes a request in place of ending the process.
void handle_signal(int signal, SignalEffect effect);

// As under nohup.
bool is_ignored(int signal);

struct SignalRequests {
  bool stop = false;
  bool snapshot = false;
};

// The requests since the last call.
SignalRequests take_signal_requests();

}  // namespace learner
