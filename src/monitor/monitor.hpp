#pragma once

#include "monitor/run_folder.hpp"
#include "monitor/run_record.hpp"
#include "monitor/step_clock.hpp"

namespace learner {

// Shows what a run is doing: the live line, the split of a step's time, advice, and the run folder.
// All ranks make the same calls.
class Monitor : Immovable {
 public:
  struct Position {
    int step;
    Index samples;  // Read before it.
  };

  // Throws if the folder cannot be used, unless the run was asked to write nothing.
  // Without a job, it neither records nor advises.
  Monitor(Replica& replica, const SolverSpec& solver, const Net& runner,
          const std::optional<JobInfo>& job, bool is_trial);
  // Rank 0 takes over the run folder.
  void open(runs::Opening opening);

  void begin_step() { clock_.count_step(); }
  // Before work that is no part of a step.
  void pause() { clock_.pause(); }

  // After each step.
  void show(Position position, double loss);
  void show_testing() const;

  // At each display, or as often as is usual if there are none.
  bool is_due(int step) const;
  void record_step(Position position, double loss, double rate,
                   const std::vector<OutputValues>& outputs);
  // After the last step. It gives any advice that is left.
  void record_end(Position position, std::optional<double> loss);
  void record_test(Position position, int net, const std::vector<OutputValues>& outputs);

  // A snapshot calls the result first, or a run that resumes from it could lack the lines before
  // it.
  std::function<void()> flush();
  // Waits until all is recorded, and throws if some of it could not be.
  void finish();

 private:
  runs::Metrics metrics_at(Position position, const std::vector<OutputValues>& outputs) const;
  // Adds the steps since the last call, and gives their times.
  std::vector<RankLoad> add_times(runs::Metrics& metrics);
  void record(runs::Metrics metrics);

  World& world_;
  const caffe::SolverParameter& param_;
  const double samples_per_step_;
  const std::optional<double> records_;  // In an epoch.
  StepClock clock_;
  std::optional<Adviser> adviser_;
  Path folder_;
  std::optional<runs::Recorder> recorder_;
  bool is_warm_ = false;
  double own_seconds_ = 0;  // Spent here, on this thread.

  ProgressLine progress_{param_.max_iter(), samples_per_step_, records_};
};

}  // namespace learner
