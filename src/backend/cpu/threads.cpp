#include "backend/cpu/threads.hpp"

#include <omp.h>

#include <algorithm>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace learner::backend::cpu {
namespace {

// Below this, waking the other threads takes longer than the work.
constexpr Index kLeastParallelValues = 16384;

#ifdef __x86_64__
constexpr unsigned kFlushesDenormals = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;

unsigned denormal_mode() { return _mm_getcsr() & kFlushesDenormals; }
void set_denormal_mode(unsigned mode) { _mm_setcsr((_mm_getcsr() & ~kFlushesDenormals) | mode); }
#else
constexpr unsigned kFlushesDenormals = 0;

unsigned denormal_mode() { return 0; }
void set_denormal_mode(unsigned /*mode*/) {}
#endif

}  // namespace

int use_threads(int count) {
  // oneDNN would wait at its barriers for threads that OMP_THREAD_LIMIT never lets start.
  count = std::min(count, omp_get_thread_limit());
  omp_set_dynamic(0);
  omp_set_num_threads(count);
// The history of a dead unit decays into denormals, which x86 handles many times slower.
#pragma omp parallel
  set_denormal_mode(kFlushesDenormals);
  return count;
}

int thread_count() { return omp_get_max_threads(); }

void release_threads() { omp_pause_resource_all(omp_pause_soft); }

ThreadSettingsGuard::ThreadSettingsGuard()
    : threads_(omp_get_max_threads()),
      is_dynamic_(omp_get_dynamic()),
      denormal_mode_(denormal_mode()) {}

ThreadSettingsGuard::~ThreadSettingsGuard() {
#pragma omp parallel
  set_denormal_mode(denormal_mode_);
  omp_set_dynamic(is_dynamic_);
  omp_set_num_threads(threads_);
}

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
  if (failure_) std::rethrow_exception(failure_);
}

void Worker::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_task_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void()>& task = *tasks_.front();
    tasks_.pop_front();
    std::exception_ptr failure = failure_;
    lock.unlock();
    try {
      if (!failure) task();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++finished_;
    has_finished_.notify_all();
  }
}

}  // namespace learner::backend::cpu
