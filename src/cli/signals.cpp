#include "cli/signals.hpp"

#include <csignal>

#include "base/signals.hpp"
#include "cli/flags.hpp"

namespace learner::cli {
namespace {

SignalEffect effect(const char* flag, const std::string& value) {
  return static_cast<SignalEffect>(choice(flag, value, {"none", "stop", "snapshot"}));
}

}  // namespace

void handle_snapshot_signals() {
  effect("sigint_effect", FLAGS_sigint_effect);
  handle_signal(SIGHUP, effect("sighup_effect", FLAGS_sighup_effect));
  handle_signal(SIGUSR1, SignalEffect::snapshot);
  handle_signal(SIGUSR2, SignalEffect::stop);
  // Ctrl-C also ends the `tee` that reads the log.
  handle_signal(SIGPIPE, SignalEffect::none);
}

void handle_stop_signals() {
  handle_signal(SIGINT, effect("sigint_effect", FLAGS_sigint_effect));
  handle_signal(SIGTERM, SignalEffect::stop);
}

void handle_launcher_signals(bool trains) {
  const bool survives_hangup = trains || is_ignored(SIGHUP);
  handle_snapshot_signals();
  handle_stop_signals();
  if (!survives_hangup) handle_signal(SIGHUP, SignalEffect::stop);
}

}  // namespace learner::cli
