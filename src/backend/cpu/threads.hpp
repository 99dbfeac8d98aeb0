#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "base/owned.hpp"
#include "base/shape.hpp"

namespace learner::backend::cpu {

// Sets the number of compute threads, for our kernels and oneDNN's. Call it before planning,
// because oneDNN's scratch memory depends on it. Returns the number that OpenMP allows.
int use_threads(int count);

int thread_count();

// Ends the calling thread's team, which a forked process would wait for forever. The next kernel
// starts another.
void release_threads();

// On destruction, restores what use_threads changed for the calling thread and its OpenMP team.
class ThreadSettingsGuard : Immovable {
 public:
  ThreadSettingsGuard();
  ~ThreadSettingsGuard();

 private:
  const int threads_, is_dynamic_;
  const unsigned denormal_mode_;
};

using RangeFunction = void (*)(const void* context, Index begin, Index end);

// Gives each thread one part of [0, count). `values` is the total amount of work; a small amount
// stays on the calling thread.
void parallel_for(Index count, Index values, RangeFunction function, const void* context);

// Calls body(i) for each i. Each thread copies the body, so that the compiler sees that no store
// can change its fields.
template <class Body>
[[gnu::flatten]] void run_range(const void* context, Index begin, Index end) {
  const Body body = *static_cast<const Body*>(context);
  for (Index item = begin; item < end; ++item) body(item);
}

template <class Body>
void parallel_for(Index count, Index values, const Body& body) {
  parallel_for(count, values, run_range<Body>, &body);
}

// Calls body(begin, end) once on each thread.
template <class Body>
void parallel_ranges(Index count, Index values, const Body& body) {
  parallel_for(
      count, values,
      [](const void* context, Index begin, Index end) {
        (*static_cast<const Body*>(context))(begin, end);
      },
      &body);
}

// A thread that runs tasks in order. After a task has thrown, the rest are skipped, and each wait
// throws. Waits block instead of spinning.
class Worker : Immovable {
 public:
  Worker();
  ~Worker();

  // `task` must stay alive until it has run.
  void push(const std::function<void()>& task);

  std::uint64_t pushed() const { return pushed_; }
  // Waits until the first `count` tasks have run.
  void wait_for(std::uint64_t count);

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable has_task_, has_finished_;
  std::deque<const std::function<void()>*> tasks_;
  std::uint64_t pushed_ = 0;
  std::uint64_t finished_ = 0;
  bool stopping_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace learner::backend::cpu
