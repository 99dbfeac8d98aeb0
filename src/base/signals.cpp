#include "base/signals.hpp"

#include <atomic>
#include <csignal>

namespace learner {
namespace {

std::atomic<bool> stop_requested = false;
std::atomic<bool> snapshot_requested = false;

void request_stop(int /*signal*/) { stop_requested = true; }
void request_snapshot(int /*signal*/) { snapshot_requested = true; }

}  // namespace

void handle_signal(int signal, SignalEffect effect) {
  struct sigaction action {};
  action.sa_flags = SA_RESTART;
  action.sa_handler = SIG_IGN;
  if (effect == SignalEffect::stop) action.sa_handler = request_stop;
  if (effect == SignalEffect::snapshot) action.sa_handler = request_snapshot;
  sigaction(signal, &action, nullptr);
}

bool is_ignored(int signal) {
  struct sigaction action {};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

SignalRequests take_signal_requests() {
  return {.stop = stop_requested.exchange(false), .snapshot = snapshot_requested.exchange(false)};
}

}  // namespace learner
