#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace learner {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  void restart() { start_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Polls until `done` or the deadline, and says which. It sleeps between polls, for a small share
// of the time waited so far: spinning would take the core from a rank that has work to do.
// While `is_urgent`, a wait that is still short only yields.
template <class Done>
bool poll_until(double deadline_seconds, Done&& done, const std::atomic<bool>& is_urgent = false) {
  constexpr double kShortSeconds = 0.01;
  Stopwatch watch;
  double waited = 0;
  while (!done()) {
    // A long gap between two polls is time for which the process was suspended.
    waited += std::min(watch.seconds(), 1.0);
    watch.restart();
    if (waited > deadline_seconds) return false;
    if (is_urgent && waited < kShortSeconds) {
      std::this_thread::yield();
      continue;
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(std::clamp(waited / 32, 2e-5, 4e-3)));
  }
  return true;
}

}  // namespace learner
