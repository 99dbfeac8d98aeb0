#include "backend/cpu/threads.hpp"

#include <omp.h>

#include <algorithm>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace learner::cpu {
namespace {

// Below this, waking the other threads takes longer than the work.
constexpr Index kLeastParallelValues = 16384;

}  // namespace

int use_threads(int count) {
  // oneDNN would wait at its barriers for threads that OMP_THREAD_LIMIT never lets start.
  count = std::min(count, omp_get_thread_limit());
  omp_set_dynamic(0);
  omp_set_num_threads(count);
#ifdef __x86_64__
  // The history of a dead unit decays into denormals, which x86 handles many times slower.
#pragma omp parallel
  {
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
  }
#endif
  return count;
}

int thread_count() { return omp_get_max_threads(); }

void parallel_for(Index count, Index values, RangeFunction function, const void* context) {
  if (count == 1 || values < kLeastParallelValues) {
    function(context, 0, count);
    return;
  }
#pragma omp parallel
  {
    const Index thread = omp_get_thread_num();
    const Index threads = omp_get_num_threads();
    function(context, count * thread / threads, count * (thread + 1) / threads);
  }
}

Worker::Worker() : thread_([this] { run(); }) {}

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_task_.notify_one();
  thread_.join();
}

void Worker::push(const std::function<void()>& task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(&task);
    ++pushed_;
  }
  has_task_.notify_one();
}

void Worker::wait_for(std::uint64_t count) {
  std::unique_lock lock(mutex_);
  has_finished_.wait(lock, [&] { return finished_ >= count; });
}

void Worker::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_task_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void()>& task = *tasks_.front();
    tasks_.pop_front();
    lock.unlock();
    task();
    lock.lock();
    ++finished_;
    has_finished_.notify_all();
  }
}

}  // namespace learner::cpu
