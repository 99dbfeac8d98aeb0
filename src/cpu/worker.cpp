#include "cpu/worker.hpp"

namespace learner::cpu {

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
