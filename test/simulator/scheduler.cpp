#include "simulator/scheduler.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <random>
#include <thread>
#include <utility>

#include "simulator/rules.hpp"

namespace learner::simulator {
namespace {

// A real GPU would long have run the work of a host that waits for something else, such as a rank
// that in turn waits for this one's collective.
constexpr double kPatienceSeconds = 0.25;
constexpr auto kPause = std::chrono::microseconds(100);

class Scheduler {
 public:
  Scheduler() {
    std::iota(ranking_.begin(), ranking_.end(), 0);
    std::ranges::shuffle(ranking_, random_);
    std::thread([this] { run_when_left_alone(); }).detach();
  }

  std::unique_lock<std::recursive_mutex> enter() {
    ++calls_;
    return std::unique_lock(mutex_);
  }

  void add(const std::shared_ptr<Task>& task) {
    submitted_.push_back(task);
    if (task->unfinished_before == 0) ready_.push_back(task);
  }

  const Tasks& unfinished() {
    std::erase_if(submitted_, [](const auto& task) { return task->is_done; });
    return submitted_;
  }

  // Lanes are ranked afresh now and then, and the first that can run does. One stream can so get
  // far ahead of another, which picking evenly would hardly ever allow.
  bool finish_one() {
    if (random_() % 16 == 0) std::ranges::shuffle(ranking_, random_);
    std::ranges::stable_sort(ready_, {},
                             [&](const auto& task) { return ranking_[task->lane % kLanes]; });
    const auto over = std::ranges::find_if(ready_, [](const auto& task) { return task->work(); });
    if (over == ready_.end()) return false;
    const std::shared_ptr<Task> task = std::move(*over);
    ready_.erase(over);
    task->is_done = true;
    task->work = nullptr;
    for (const auto& follower : std::exchange(task->followers, {})) {
      if (--follower->unfinished_before == 0) ready_.push_back(follower);
    }
    return true;
  }

 private:
  static constexpr std::size_t kLanes = 64;

  void run_when_left_alone() {
    while (true) {
      const std::uint64_t calls = calls_;
      std::this_thread::sleep_for(std::chrono::duration<double>(kPatienceSeconds));
      while (calls == calls_) {
        std::unique_lock lock(mutex_);
        if (unfinished().empty()) break;
        if (finish_one()) continue;
        lock.unlock();
        std::this_thread::sleep_for(kPause);
      }
    }
  }

  std::recursive_mutex mutex_;
  std::atomic<std::uint64_t> calls_ = 0;
  std::mt19937 random_{static_cast<unsigned>(setting("SEED", 1))};
  std::array<int, kLanes> ranking_{};
  Tasks submitted_, ready_;
};

// Its thread runs until the process ends.
Scheduler& scheduler() {
  static Scheduler& only = *new Scheduler;
  return only;
}

}  // namespace

std::unique_lock<std::recursive_mutex> enter() { return scheduler().enter(); }

std::shared_ptr<Task> submit(Work work, int lane, const Tasks& after) {
  auto task = std::make_shared<Task>(Task{std::move(work), lane});
  for (const auto& earlier : after) {
    if (earlier->is_done) continue;
    earlier->followers.push_back(task);
    ++task->unfinished_before;
  }
  scheduler().add(task);
  return task;
}

bool are_done(const Tasks& tasks) {
  return std::ranges::all_of(tasks, [](const auto& task) { return task->is_done; });
}

void advance(const Tasks& tasks) {
  while (!are_done(tasks) && scheduler().finish_one()) {
  }
  scheduler().unfinished();
}

void finish(const Tasks& tasks) {
  for (advance(tasks); !are_done(tasks); advance(tasks)) std::this_thread::sleep_for(kPause);
}

Tasks unfinished() { return scheduler().unfinished(); }

}  // namespace learner::simulator
