#include "base/process.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <future>
#include <mutex>
#include <vector>

#include "base/error.hpp"

namespace learner {
inline namespace base {
namespace {

std::atomic<bool> stop_requested = false;
std::atomic<bool> snapshot_requested = false;

void request_stop(int /*signal*/) { stop_requested = true; }
void request_snapshot(int /*signal*/) { snapshot_requested = true; }

sighandler_t handler_of(int signal) {
  struct sigaction action {};
  sigaction(signal, nullptr, &action);
  return action.sa_handler;
}

bool handle_if_free(int signal, SignalEffect effect) {
  if (handler_of(signal) != SIG_DFL) return false;
  handle_signal(signal, effect);
  return true;
}

std::atomic<bool> is_interrupted = false;

void note_interrupt(int /*signal*/) { is_interrupted = true; }

std::mutex mutex;
std::vector<std::function<void()>> duties;

std::atomic<bool> has_progressed = false;
std::atomic<int> waits = 0;
std::atomic<int> unsaved = 0;

}  // namespace

void handle_signal(int signal, SignalEffect effect) {
  struct sigaction action {};
  action.sa_flags = SA_RESTART;
  action.sa_handler = SIG_IGN;
  if (effect == SignalEffect::stop) action.sa_handler = request_stop;
  if (effect == SignalEffect::snapshot) action.sa_handler = request_snapshot;
  sigaction(signal, &action, nullptr);
}

bool is_ignored(int signal) { return handler_of(signal) == SIG_IGN; }

TrainingSignals::TrainingSignals() {
  handle_if_free(SIGUSR1, SignalEffect::snapshot);
  handle_if_free(SIGUSR2, SignalEffect::stop);
  if (handle_if_free(SIGHUP, SignalEffect::snapshot)) borrowed_.push_back(SIGHUP);
  if (handle_if_free(SIGTERM, SignalEffect::stop)) borrowed_.push_back(SIGTERM);
}

TrainingSignals::~TrainingSignals() {
  for (const int number : borrowed_) static_cast<void>(std::signal(number, SIG_DFL));
}

SignalRequests take_signal_requests() {
  return {.stop = stop_requested.exchange(false), .snapshot = snapshot_requested.exchange(false)};
}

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

void on_abort(std::function<void()> duty) {
  const std::lock_guard lock(mutex);
  duties.push_back(std::move(duty));
}

void abort_with(int status, double least_seconds) {
  const std::lock_guard lock(mutex);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  std::vector<std::future<void>> running;
  running.reserve(duties.size());
  for (const auto& duty : duties) running.push_back(std::async(std::launch::async, duty));
  std::this_thread::sleep_for(std::chrono::duration<double>(least_seconds));
  for (const std::future<void>& duty : running) duty.wait_until(deadline);
  _exit(status);
}

void note_progress() { has_progressed.store(true, std::memory_order_relaxed); }

WaitingForRanks::WaitingForRanks() {
  note_progress();
  ++waits;
}

WaitingForRanks::~WaitingForRanks() {
  --waits;
  note_progress();
}

bool UnsavedWork::exists() { return unsaved > 0; }
UnsavedWork::UnsavedWork() { ++unsaved; }
UnsavedWork::~UnsavedWork() { --unsaved; }

Activity take_activity() {
  if (has_progressed.exchange(false)) return Activity::working;
  return waits > 0 ? Activity::waiting : Activity::still;
}

}  // namespace base
}  // namespace learner
