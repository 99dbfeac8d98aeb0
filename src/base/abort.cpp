#include "base/abort.hpp"

#include <unistd.h>

#include <future>
#include <mutex>
#include <vector>

namespace learner {
namespace {

std::mutex mutex;
std::vector<std::function<void()>> duties;

}  // namespace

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

}  // namespace learner
