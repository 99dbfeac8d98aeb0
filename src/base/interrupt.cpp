#include "base/interrupt.hpp"

#include <atomic>
#include <csignal>

#include "base/error.hpp"
#include "base/signals.hpp"

namespace learner {
namespace {

std::atomic<bool> is_interrupted = false;

void note_interrupt(int /*signal*/) { is_interrupted = true; }

}  // namespace

void defer_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (is_ignored(number)) continue;
    struct sigaction action {};
    action.sa_handler = note_interrupt;
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

void check_interrupt() {
  if (is_interrupted) fail("interrupted; nothing was written");
}

}  // namespace learner
