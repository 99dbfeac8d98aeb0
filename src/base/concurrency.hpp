#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/shape.hpp"

namespace learner {
inline namespace base {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  void restart() { start_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Polls until `done` or the deadline, and returns whether it is done. It sleeps between polls, for
// a small share of the time waited so far: spinning would take the core from a rank that has work
// to do. While `is_urgent`, a wait that is still short only yields.
template <class Done>
bool poll_until(double deadline_seconds, Done&& done, const std::atomic<bool>& is_urgent = false) {
  constexpr double kShortSeconds = 0.01;
  Stopwatch watch;
  double waited = 0;
  while (!done()) {
    // A long gap between two polls means that the process was suspended, so it does not count.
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

// Runs `make(i)` for each i below `count` on `threads` threads, and `take(i, result)` on this one
// in the order of i, so that the outcome does not depend on the threads. Only a few results wait
// at any time. The first exception in that order ends it.
template <class Make, class Take>
void run_in_order(Index count, int threads, const Make& make, const Take& take) {
  constexpr Index kWaitingPerThread = 8;
  struct Slot {
    std::optional<decltype(make(Index{0}))> result;
    std::exception_ptr error;
  };
  std::vector<Slot> slots(kWaitingPerThread * threads);
  std::mutex mutex;
  std::condition_variable_any has_room;
  std::condition_variable has_result;
  Index begun = 0;
  Index taken = 0;

  const auto work = [&](const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    while (has_room.wait(lock, stop, [&] { return begun < taken + std::ssize(slots); }) &&
           begun < count && !stop.stop_requested()) {
      const Index i = begun++;
      lock.unlock();
      Slot made;
      try {
        made.result.emplace(make(i));
      } catch (...) {
        made.error = std::current_exception();
      }
      lock.lock();
      slots[i % slots.size()] = std::move(made);
      if (i == taken) has_result.notify_one();
    }
  };
  std::vector<std::jthread> workers;
  for (Index i = 0; i < std::min<Index>(threads, count); ++i) workers.emplace_back(work);

  for (Index i = 0; i < count; ++i) {
    std::unique_lock lock(mutex);
    Slot& slot = slots[i % slots.size()];
    has_result.wait(lock, [&] { return slot.result || slot.error; });
    Slot next = std::exchange(slot, {});
    ++taken;
    lock.unlock();
    has_room.notify_one();
    if (next.error) std::rethrow_exception(next.error);
    take(i, std::move(*next.result));
  }
}

}  // namespace base
}  // namespace learner
