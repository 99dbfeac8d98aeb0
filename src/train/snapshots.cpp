#include "train/snapshots.hpp"

#include <glog/logging.h>

#include <cmath>
#include <utility>

#include "base/text.hpp"

namespace learner::train {
namespace {

bool is_accuracy(const caffe::NetSpec& net, const std::string& top) {
  const caffe::LayerSpec& layer = net.layers[caffe::top_named(net, top).layer];
  return layer.role() == caffe::Role::score && layer.classifier();
}

// Throws if the solver names one that no test will give.
std::optional<BestOutput> find_best_output(const caffe::SolverSpec& solver,
                                           const engine::Model& model) {
  const auto& [param, origin] = solver;
  const std::string& name = param.snapshot_best();
  if (name.empty()) return std::nullopt;
  if (model.nets.size() == 1 || !caffe::has_test_times(param))
    origin.fail("snapshot_best",
                "snapshot_best needs tests; set test_interval or test_epochs, and give the net a "
                "data layer for the TEST phase");
  std::vector<std::string> names;
  for (std::size_t net = 1; net < model.nets.size(); ++net) {
    if (caffe::test_batches(param, net - 1) == 0) continue;
    const std::vector<compiler::ResultLayout::Output>& outputs =
        model.nets[net].program.result.outputs;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].count != 1) continue;
      if (outputs[i].name == name)
        return BestOutput{net - 1, i, is_accuracy(model.specs[net], name)};
      names.push_back(outputs[i].name);
    }
    std::size_t next = outputs.size();  // A test gives its metrics after the others.
    for (const caffe::NetGraph::Layer& layer : model.nets[net].net.layers) {
      for (int i = 0; layer.metric && i < layer.spec.param.top_size(); ++i, ++next) {
        names.push_back(layer.spec.param.top(i));
        if (names.back() == name) return BestOutput{net - 1, next, i >= layer.metric->errors};
      }
    }
  }
  origin.fail("snapshot_best",
              "snapshot_best is \"{}\", but the test outputs with one value are: {}", name,
              join_first(names, ", "));
}

}  // namespace

Snapshots::Snapshots(Solver& solver, const SolverOptions& options)
    : solver_(solver),
      best_output_(find_best_output(solver.spec(), solver.replica().model)),
      options_(snapshot_options(solver.spec(), solver.replica().model)),
      takeover_{.inputs = solver.start().inputs, .deletes = deletes_earlier_run(options)} {
  if (const std::optional<Snapshot>& snapshot = solver.start().snapshot) {
    takeover_ = {snapshot->file, solver.iteration(), options.weights};
    takeover_.inputs.push_back(snapshot->weights.file);
  }
}

std::uint64_t Snapshots::tested_fingerprint() {
  if (tested_fingerprint_) return *tested_fingerprint_;
  std::uint64_t sum = 0;
  for (const auto& source : solver_.replica().model.nets[best_output_.value().test_net + 1].sources)
    sum += source->fingerprint();
  return tested_fingerprint_.emplace(sum);
}

void Snapshots::open() {
  if (!solver_.world().is_root()) return;
  SnapshotWriter::EarlierBest earlier{};
  if (best_output_) {
    const engine::CompiledNet& tested = solver_.replica().model.nets[best_output_->test_net + 1];
    earlier.data_fingerprint = tested_fingerprint();
    const std::optional<int> batches = caffe::test_batches(param_, best_output_->test_net);
    earlier.test_samples = batches ? tested.batch() * *batches : tested.sources.front()->size();
  }
  const wire::RunPosition& position = solver_.start().position();
  if (position.has_inherited_best()) earlier.inherited = position.inherited_best();
  writer_.emplace(solver_.replica(), solver_.spec(), options_, *solver_.start().folder, takeover_,
                  earlier);
}

void Snapshots::take() {
  solver_.pause();
  is_requested_ = false;
  const int iteration = solver_.iteration();
  if (std::exchange(last_iteration_, iteration) == iteration) return;

  distributed::World& world = solver_.world();
  const Stopwatch pause;
  Progress progress = solver_.progress();
  // Before the writer starts, which would take the core.
  std::uint64_t checksum = 0;
  if (world.size() > 1)
    checksum =
        writer_ ? writer_->copy_state(iteration).checksum() : solver_.replica().state.checksum();
  if (writer_) {
    writer_->copy_state(iteration);
    std::vector<std::function<void()>> first;
    solver_.notify(&SolverObserver::snapshot_began, options_.name(iteration, "caffemodel"),
                   options_.name(iteration, "solverstate"), first);
    writer_->begin(std::move(progress), [first] {
      for (const std::function<void()>& task : first) task();
    });
  }
  try {
    if (world.size() > 1) engine::check_same_weights(world, checksum);
  } catch (const MachineError&) {
    // A mismatch must not also lose the steps since the last snapshot.
    if (writer_) writer_->wait();
    world.barrier();
    throw;
  }
  solver_.own_requests().snapshot =
      0;  // One signal to mpirun reaches the ranks at different steps.
  VLOG(1) << fmt::format("The snapshot paused training for {:.1f} ms", 1e3 * pause.seconds());
}

void Snapshots::note_changed_parameters() {
  last_iteration_.reset();
  if (writer_) writer_->forget_copy();
}

void Snapshots::wait() {
  if (writer_) writer_->finish();
}

void Snapshots::enqueuing(NextStep& step) {
  if (writer_ && writer_->is_due()) step.requests.snapshot = 1;
  if (param_.snapshot_diff()) solver_.replica().state.mark_weights();
}

void Snapshots::step_ended(const EndedStep& step) {
  if (writer_) writer_->trust_newest();
  is_requested_ = is_requested_ || step.result.snapshot_requested;
}

void Snapshots::after_step() {
  if (solver_.is_due(param_.snapshot(), param_.snapshot_epochs()) || is_requested_) take();
}

// The training so far is on the disk before a test can make any rank fail.
void Snapshots::before_tests() {
  if (is_requested_) take();
  if (writer_) writer_->wait();
  solver_.world().barrier();
}

void Snapshots::test_ended(std::size_t net, const engine::Scores& scores) {
  if (!writer_ || !best_output_ || best_output_->test_net != net) return;
  wire::Score score;
  score.set_output(param_.snapshot_best());
  score.set_value(scores.outputs[best_output_->output].values.front());
  score.set_iteration(solver_.iteration());
  score.set_samples(scores.samples);
  score.set_data_fingerprint(tested_fingerprint());
  if (writer_->offer_best(score, best_output_->is_higher_better))
    solver_.notify(&SolverObserver::best_kept, solver_.start().folder->best_file(), scores);
}

std::optional<Snapshots::Result> Snapshots::result() const {
  if (!writer_) return std::nullopt;
  if (writer_->best()) return Result{solver_.start().folder->best_file(), writer_->best()};
  if (last_iteration_ != solver_.iteration()) return std::nullopt;
  return Result{options_.name(*last_iteration_, "caffemodel")};
}

// The failure must not also lose the steps since the last snapshot.
void Snapshots::test_failed() {
  if (solver_.iteration() > 0 && plans_snapshots(param_)) take();
  if (writer_) writer_->wait();
  solver_.world().barrier();
}

void Snapshots::steps_ended() {
  if (param_.snapshot_after_train() || is_requested_ || solver_.is_stopped()) take();
  wait();
}

void Snapshots::last_loss(std::optional<double> loss, std::optional<double> /*shown*/) {
  if (writer_ && loss && std::isfinite(*loss)) writer_->trust_newest();
}

void Snapshots::conclude() {
  if (writer_) writer_->finish_best();
}

void Snapshots::abort() {
  if (writer_) writer_->wait();
}

}  // namespace learner::train
