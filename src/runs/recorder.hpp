#pragma once

#include <functional>
#include <memory>
#include <thread>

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
  // Has all that was added written now. The result waits a moment for that, on any thread.
  std::function<void()> hurry();
  // Waits until all is written, for at most `patience` seconds. Gives the thread's processor time.
  double finish(double patience);
  // After that: why some records are missing, if any are.
  const std::string& failure() const { return failure_; }

 private:
  // A thread that hangs on its disk outlives the recorder.
  class Writer;

  const Path folder_;
  std::shared_ptr<Writer> writer_;
  std::thread thread_;
  std::string failure_;
};

}  // namespace learner::runs
