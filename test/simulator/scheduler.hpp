#pragma once

// Queued work, as tasks that wait for other tasks. They run as late as they can: when the host
// waits for one, or has left the GPU alone for a while. Their order is drawn from
// $LEARNER_SIMULATED_SEED.

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace learner::simulator {

// Does a task's work, and says whether it is over. Only work that waits for other ranks is called
// again.
using Work = std::function<bool()>;

struct Task {
  Work work;
  int lane = 0;  // Its stream.
  int unfinished_before = 0;
  std::vector<std::shared_ptr<Task>> followers = {};
  bool is_done = false;
};
using Tasks = std::vector<std::shared_ptr<Task>>;

// Every call into the simulation holds this, and so does running work.
[[nodiscard]] std::unique_lock<std::recursive_mutex> enter();

std::shared_ptr<Task> submit(Work work, int lane, const Tasks& after);

bool are_done(const Tasks& tasks);

// Runs work until the tasks are done, or all that could run waits for other ranks.
void advance(const Tasks& tasks);

void finish(const Tasks& tasks);

// All that has been submitted and is not done.
Tasks unfinished();

}  // namespace learner::simulator
