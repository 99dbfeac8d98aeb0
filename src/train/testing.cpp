#include "train/testing.hpp"

#include "engine/recordings.hpp"

namespace learner::train {

Tests::Tests(Solver& solver) : solver_(solver) {
  const wire::RunPosition& position = solver.start().position();
  for (int i = 0; i < param_.test_iter_size(); ++i) {
    // Only scores of the same records can be compared.
    std::optional<Index> start;
    if (param_.snapshot_best().empty())
      start = i < position.test_samples_size() ? position.test_samples(i) : 0;
    engine::Evaluator& evaluator =
        evaluators_.emplace_back(solver.replica(), i + 1, param_.test_iter(i), start);
    restore_recurrent_state(evaluator.net(), position, i + 1);
  }
}

void Tests::before_step() {
  if (solver_.is_due(param_.test_interval()) &&
      (solver_.iteration() > 0 || param_.test_initialization()))
    run();
}

void Tests::conclude() {
  if (!solver_.is_stopped() && solver_.is_due(param_.test_interval())) run();
}

void Tests::run() {
  solver_.pause();
  solver_.notify(&SolverObserver::before_tests);
  before_tests_ = gather_position();
  for (std::size_t i = 0; i < evaluators_.size() && !solver_.is_stopped(); ++i) {
    if (param_.test_iter(static_cast<int>(i)) == 0) continue;
    solver_.notify(&SolverObserver::test_began, i);
    engine::Scores scores = evaluate(evaluators_[i]);
    if (scores.samples == 0) return solver_.stop();
    engine::add_metrics(solver_.world(), evaluators_[i].net().plan().net, scores.recordings,
                        scores.outputs);
    solver_.notify(&SolverObserver::test_ended, i, scores);
  }
}

engine::Scores Tests::evaluate(engine::Evaluator& evaluator) {
  try {
    return evaluator.run([this] { return solver_.own_requests().stop > 0; });
  } catch (const engine::DamagedTest&) {
    solver_.notify(&SolverObserver::test_failed);
    throw;
  }
}

wire::RunPosition Tests::gather_position() {
  wire::RunPosition position;
  for (engine::Evaluator& evaluator : evaluators_) {
    position.add_test_samples(evaluator.position());
    *position.add_recurrent_state() = evaluator.net().gather_recurrent_state();
  }
  return position;
}

void Tests::save(wire::RunPosition& position) {
  position.MergeFrom(before_tests_ ? *before_tests_ : gather_position());
}

OutputFiles::OutputFiles(Solver& solver) : world_(solver.world()), model_(solver.replica().model) {
  engine::prepare_recordings(world_, model_.nets.front().net, world_.size());
}

void OutputFiles::test_ended(std::size_t net, const engine::Scores& scores) {
  engine::write_recordings(world_, model_.nets[net + 1].net, scores.recordings);
}

void OutputFiles::steps_ended() {
  if (!last_batch_.empty())
    engine::write_recordings(world_, model_.nets.front().net,
                             engine::gather_recordings(world_, {last_batch_}));
}

}  // namespace learner::train
