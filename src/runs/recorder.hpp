#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/file_lock.hpp"
#include "runs/run_folder.hpp"

namespace learner::runs {

// Writes a run's folder from a thread of its own, so that no disk can hold up or end the training.
class Recorder : Immovable {
 public:
  // Throws if the folder cannot be written, or is another job's. It changes no file there.
  explicit Recorder(const Path& folder);
  ~Recorder();

  void open(Opening opening);
  void add(Metrics metrics);
  // Waits until all is written, or has failed. Gives the processor time that the thread took.
  double finish();

 private:
  void run(const Opening& opening);
  // Empty once it is to finish.
  std::vector<Metrics> take_queued();

  FileLock lock_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<Metrics> queued_;
  bool is_finishing_ = false;
  std::atomic<bool> has_finished_ = false;
  double busy_seconds_ = 0;
  std::thread thread_;
};

}  // namespace learner::runs
