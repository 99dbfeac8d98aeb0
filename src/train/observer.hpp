#pragma once

#include <functional>
#include <optional>

#include "engine/evaluation.hpp"

namespace learner::train {

// What observers may ask of the step that is about to be queued.
struct NextStep {
  compiler::Requests requests = {};
  bool is_traced = false;  // It is waited for, and its times are measured.
  // Runs between the step's passes and its update, unless the step is traced.
  std::function<void()> before_update = {};
};

struct EndedStep {
  int iteration;
  Index first_sample;
  float rate;
  double loss = 0;  // The mean over the last `average_loss` steps.
  bool is_displayed = false;
  engine::PassResult result = {};  // On a display step, its outputs end with the metrics.
};

// Everything that a run does apart from its steps: tests, snapshots, the log and the records. Every
// rank has the same observers, and they get each event in the order in which they were added,
// unless the event says otherwise. An observer's constructor checks what could fail later, and
// changes no file.
class SolverObserver {
 public:
  virtual ~SolverObserver() = default;

  // All ranks have passed all checks, so files may be taken over. Called in reverse order.
  virtual void open() {}
  // `solve` begins.
  virtual void start() {}

  // The parameters are those of `iteration()`, and the step is not queued yet.
  virtual void before_step() {}
  virtual void enqueuing(NextStep& /*step*/) {}
  virtual void step_traced(const std::vector<backend::PlanSpans>& /*spans*/) {}
  // `iteration()` has been incremented. The device may still be working on the step.
  virtual void after_step() {}
  // Its result has reached the host, which is usually one step later.
  virtual void step_ended(const EndedStep& /*step*/) {}
  // All queued steps have ended, and other work follows.
  virtual void pause() {}

  // These come from the observer that tests.
  virtual void before_tests() {}
  virtual void test_began(std::size_t /*net*/) {}
  virtual void test_ended(std::size_t /*net*/, const engine::Scores& /*scores*/) {}
  // The run is about to end, on all ranks, because a test found a damaged record.
  virtual void test_failed() {}

  // These come from the observer that takes snapshots. `save` adds what a resumed run will need.
  // The writing thread calls what `snapshot_began` adds to `first` before it writes.
  virtual void save(wire::RunPosition& /*position*/) {}
  virtual void snapshot_began(const std::string& /*weights*/, const std::string& /*state*/,
                              std::vector<std::function<void()>>& /*first*/) {}
  // On rank 0, after the test that gave these scores.
  virtual void best_kept(const Path& /*weights*/, const engine::Scores& /*scores*/) {}

  // The end of `solve`, in this order. `loss` is that of one more pass, if one was needed, and
  // `shown` its running mean, if a display is due.
  virtual void steps_ended() {}
  virtual void last_loss(std::optional<double> /*loss*/, std::optional<double> /*shown*/) {}
  virtual void conclude() {}
  // Called in reverse order.
  virtual void finish() {}

  // Called instead of those when the run has diverged. An error follows.
  virtual void abort() {}
};

}  // namespace learner::train
