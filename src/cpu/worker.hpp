#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "base/owned.hpp"

namespace learner::cpu {

// A thread that runs tasks in order. Tasks do not throw. Nobody spins.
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
  std::thread thread_;
};

}  // namespace learner::cpu
