#include "train/solver.hpp"

#include <fmt/format.h>
#include <glog/logging.h>

#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "caffe/format/dialect.hpp"
#include "caffe/layers/layer.hpp"
#include "engine/recordings.hpp"
#include "engine/replica.hpp"
#include "engine/weights.hpp"
#include "monitor/caffe_log.hpp"
#include "monitor/start_log.hpp"
#include "train/divergence.hpp"
#include "train/schedules.hpp"

namespace learner {
namespace {

// NVIDIA's Caffe divides batch_size among the GPUs, where this program gives it to each.
void refuse_nvidia_batch(const SolverSpec& solver, const NetSpec& net) {
  std::optional<std::string> field = find_nvidia_field(solver.param);
  if (!field) field = find_nvidia_field(net.settings);
  for (const LayerSpec& layer : net.layers) {
    if (!field) field = find_nvidia_field(layer.param);
  }
  if (!field) return;
  solver.origin.fail(
      "",
      "{0} is a field of NVIDIA's Caffe, which divides batch_size among the GPUs. Give "
      "--global_batch {1} to train as that does, or --batch_size {1} for so many on each rank",
      *field, batch_size(net));
}

// A net that cuts its batch into parts, such as anchors and positives, relies on their places.
void refuse_divided_parts(const CompiledNet& trained) {
  const DataParallelConfig& parallel = trained.program.parallel;
  if (parallel.ranks() == 1 || !parallel.options.divides_batch) return;
  std::map<std::string, Shape> shapes;
  for (const NetGraph::Top& top : trained.net.tops) shapes[top.name] = top.shape;
  for (const NetGraph::Layer& layer : trained.net.layers) {
    if (layer.samples == NetGraph::Samples::moved) return;
    const caffe::LayerParameter& param = layer.spec.param;
    if (param.type() != "Slice" || layer.samples != NetGraph::Samples::coupled ||
        shapes[param.bottom(0)].front() != trained.net.graph.batch)
      continue;
    layer.spec.fail("",
                    "it cuts the batch into parts, which --global_batch would mix up; give "
                    "--batch_size, so that each rank has whole batches");
  }
}

std::vector<NetSpec> all_nets(const SolverSpec& spec, const SolverOptions& options, int ranks) {
  std::vector<NetSpec> nets{train_net(spec)};
  if (ranks > 1 && !options.batch_size) refuse_nvidia_batch(spec, nets.front());
  if (options.batch_size) set_batch_size(nets.front(), *options.batch_size);
  for (NetSpec& net : test_nets(spec)) nets.push_back(std::move(net));
  return nets;
}

Training training_of(const caffe::SolverParameter& param, const SolverOptions& options,
                     World& world, Device& device) {
  DataParallelConfig parallel =
      options.parallel.value_or(DataParallelConfig{world.topology(), world.rank()});
  parallel.options = agree_on_exchange(world, device, parallel.options);
  connect_ranks(device, parallel);
  return {
      .rule = update_rule_of(param), .parallel = std::move(parallel), .passes = param.iter_size()};
}

Budget training_budget(World& world, const Device& device, const caffe::SolverParameter& param,
                       const MemoryOptions& options, const NetSpec& net, const Start& start) {
  constexpr double kStatesInSnapshot = 3;  // The copy, its messages, and their bytes.
  Budget budget = budget_on(world, device, options);
  budget.marks_weights = param.snapshot_diff();
  // Rank 0 takes them, from the memory of all the ranks on its host.
  budget.states_on_host =
      kStatesInSnapshot / static_cast<double>(world.topology().ranks_on(0).size());
  if (!budget.options.limit) {
    budget.earlier_micro_batches = earlier_micro_batches(
        start.snapshot, world.size(), batch_size(net) * param.iter_size() * world.size());
  }
  return budget;
}

}  // namespace

Solver::Solver(World& world, Device& device, const SolverSpec& spec, const SolverOptions& options)
    : Solver(world, device, spec, options,
             find_start(world, spec, options.resume, options.weights)) {}

Solver::Solver(World& world, Device& device, SolverSpec spec, const SolverOptions& options,
               Start start)
    : spec_(std::move(spec)),
      take_requests_(options.take_requests),
      folder_(std::move(start.folder)),
      timing_interval_(options.timing_interval),
      nets_(all_nets(spec_, options, world.size())),
      model_(
          {nets_,
           source_opener(start.names_for(nets_.front())),
           device.target(),
           {.training = training_of(param_, options, world, device), .left_out = options.left_out},
           training_budget(world, device, param_, options.memory, nets_.front(), start)}),
      replica_(world, device, model_, choose_seed(param_, start.snapshot, world)) {
  const CompiledNet& net = model_.nets.front();
  if (!net.program.update) {
    net.net.origin.fail("", "the training net has no loss layer and no loss_weight");
  }
  prepare_recordings(world, net.net, world.size());

  // What `auto` could not resume from may be all that is left of a run.
  SnapshotFolder::Takeover takeover{.deletes = options.overwrites &&
                                               options.resume.from == Resume::From::nothing};
  const bool overwrites_records = takeover.deletes;
  wire::RunPosition position;
  if (const std::optional<Snapshot>& snapshot = start.snapshot) {
    resume_from(*snapshot, replica_, spec_);
    iteration_ = last_display_ = snapshot->state.iteration;

    position.set_samples(iteration_ * samples_per_step());  // All that is known of Caffe's.
    position = snapshot->state.position.value_or(position);
    takeover = {snapshot->file, iteration_, options.weights};
    takeover.inputs.push_back(snapshot->weights.file);
  } else {
    for (const Weights& weights : start.weights) takeover.inputs.push_back(weights.file);
    log_finetuning(initialise_weights(replica_, std::move(start.weights)));
  }
  samples_ = position.samples();
  for (const double loss : position.recent_losses()) smoothed_loss(loss);
  if (options.epochs) set_epochs(*options.epochs);
  schedule_.check_fields();
  refuse_divided_parts(model_.nets.front());
  open_nets(position);

  const bool is_trial =
      world.is_root() && !start.snapshot && !plans_snapshots(param_) && folder_->is_anothers();
  monitor_.emplace(replica_, spec_, *runner_, options.job, is_trial);
  // Last, so that a run that cannot start leaves an earlier run's files where they are.
  world.barrier();
  if (!world.is_root()) return;
  const bool is_own_past = start.snapshot && folder_->holds(start.snapshot->file);
  Snapshotter::EarlierBest earlier{};
  if (best_output_) {
    const std::size_t tested = best_output_->test_net;
    for (const auto& source : model_.nets[tested + 1].sources)
      tested_fingerprint_ += source->fingerprint();
    earlier.data_fingerprint = tested_fingerprint_;
    earlier.test_samples =
        model_.nets[tested + 1].batch() * param_.test_iter(static_cast<int>(tested));
  }
  if (position.has_inherited_best()) earlier.inherited = position.inherited_best();
  snapshotter_.emplace(replica_, spec_, snapshot_options_, *folder_, std::move(takeover), earlier);
  if (!options.job) return;
  runs::Opening opening = describe_run(replica_, spec_, nets_, *options.job, iteration_);
  opening.continues = is_own_past || (start.snapshot && options.job->run_dir);
  opening.overwrites = overwrites_records;
  monitor_->open(std::move(opening));
}

void Solver::open_nets(const wire::RunPosition& position) {
  Shard shard = Net::shard_of(replica_.world, model_.nets.front(), samples_, replica_.world.size());
  shard.most_damaged = param_.max_damaged();
  runner_.emplace(replica_, model_.nets.front(), shard);
  for (int i = 0; i < param_.test_iter_size(); ++i) {
    // Only scores of the same records can be compared.
    std::optional<Index> start;
    if (!best_output_) start = i < position.test_samples_size() ? position.test_samples(i) : 0;
    testers_.emplace_back(replica_, model_.nets[i + 1], param_.test_iter(i), start);
  }
  for (int i = 0; i < std::min<Index>(position.recurrent_state_size(), std::ssize(model_.nets));
       ++i) {
    const bool fits = (i == 0 ? *runner_ : testers_[i - 1].runner())
                          .scatter_recurrent_state(position.recurrent_state(i));
    LOG_IF(WARNING, !fits) << fmt::format(
        "The number of streams has changed, so the recurrent state of {} starts at zero",
        i == 0 ? "the training net" : fmt::format("test net #{}", i - 1));
  }
}

Index Solver::samples_per_step() const {
  return model_.nets.front().batch() * param_.iter_size() * replica_.world.size();
}

// A resumed run may have had another batch, so its steps count from where it stands.
void Solver::set_epochs(double epochs) {
  const CompiledNet& net = model_.nets.front();
  if (net.sources.empty()) net.net.origin.fail("", "--epochs needs a training net with a database");
  const double samples = std::round(epochs * static_cast<double>(net.sources.front()->size()));
  const double steps = std::ceil((samples - static_cast<double>(samples_)) /
                                 static_cast<double>(samples_per_step()));
  if (iteration_ + steps > INT32_MAX) {
    fail("--epochs {:g} takes more steps than the limit of {}", epochs, INT32_MAX);
  }
  spec_.param.set_max_iter(iteration_ + static_cast<int>(std::max(steps, 0.0)));
  LOG(INFO) << fmt::format("--epochs {:g} sets max_iter: {}", epochs, param_.max_iter());
}

// A rank that is ahead also waits for the slowest, so the least wait is the exchange's own cost.
void Solver::log_times(const PassTimes& times) {
  const std::vector<PassTimes> all = replica_.world.gather(times);
  const auto range_of = [&](double PassTimes::*part) {
    const auto [least, most] = std::ranges::minmax(all, {}, part);
    return fmt::format("{:.1f} to {:.1f} ms", 1e3 * least.*part, 1e3 * most.*part);
  };
  LOG(INFO) << fmt::format(
      "Step {} over the ranks: forward and backward {}, exchange {}, waiting for the exchange {}",
      iteration_, range_of(&PassTimes::whole), range_of(&PassTimes::exchanging),
      range_of(&PassTimes::waiting));
}

void Solver::solve() {
  const double steps_left = std::max(param_.max_iter() - iteration_, 0);
  log_start(replica_, spec_,
            static_cast<double>(samples_) + static_cast<double>(samples_per_step()) * steps_left);
  caffe_log::solving(model_.nets.front().net.name);
  since_display_.restart();
  while (iteration_ < param_.max_iter() && !stop_requested_) step();
  read_results();
  monitor_->pause();
  if (param_.snapshot_after_train() || snapshot_requested_ || stop_requested_) snapshot();
  if (snapshotter_) snapshotter_->finish();
  if (!last_recordings_.empty()) {
    write_recordings(replica_.world, model_.nets.front().net,
                     gather_recordings(replica_.world, {last_recordings_}));
  }
  const bool is_stopped = stop_requested_;
  const bool shows_loss = !is_stopped && is_due(param_.display());
  std::optional<double> shown_loss;
  if (shows_loss || param_.snapshot_keep() > 0) {
    const double loss = final_loss();
    if (shows_loss) caffe_log::final_loss(iteration_, shown_loss.emplace(smoothed_loss(loss)));
  }
  monitor_->record_end({iteration_, samples_}, shown_loss);
  if (!is_stopped && is_due(param_.test_interval())) test();
  if (snapshotter_) snapshotter_->finish_best();
  monitor_->finish();
  if (is_stopped) return caffe_log::stopped_early();
  caffe_log::done();
}

double Solver::final_loss() {
  runner_->enqueue_pass();
  const double loss = runner_->take_result().loss;
  if (snapshotter_ && std::isfinite(loss)) snapshotter_->trust_newest();
  return loss;
}

void Solver::step() {
  if (is_due(param_.test_interval()) && (iteration_ > 0 || param_.test_initialization())) test();
  if (stop_requested_) return;
  const StepSize size = schedule_.at(iteration_);
  if (snapshotter_ && snapshotter_->is_due()) own_requests_.snapshot = 1;
  const Requests requests = std::exchange(own_requests(), {});
  if (param_.snapshot_diff()) replica_.state.mark_weights();
  monitor_->begin_step();
  if (is_due(timing_interval_)) {
    std::vector<PlanSpans> passes = runner_->trace_step(size, requests);
    passes.pop_back();  // The update.
    log_times(pass_times(passes));
  } else {
    runner_->enqueue_step(size, requests);
  }
  enqueued_.push_back({iteration_, size.rate, samples_});
  before_test_.reset();
  // The device keeps one step in hand, so every rank acts on step k before it launches step k + 2.
  read_results(is_due(param_.display()) ? 0 : 1);
  ++iteration_;
  samples_ += samples_per_step();
  if (is_due(param_.snapshot()) || snapshot_requested_) snapshot();
}

void Solver::read_results(std::size_t unread) {
  for (; enqueued_.size() > unread; enqueued_.pop_front()) {
    const auto [iteration, rate, first_sample] = enqueued_.front();
    StepResult result = runner_->take_result();
    last_recordings_ = std::move(result.recordings);
    const double mean_loss = result.loss / param_.iter_size();
    if (!result.updated) diverge(enqueued_.front(), mean_loss);
    if (snapshotter_) snapshotter_->trust_newest();
    stop_requested_ = stop_requested_ || result.stop_requested;
    snapshot_requested_ = snapshot_requested_ || result.snapshot_requested;
    const double loss = smoothed_loss(mean_loss);
    if (param_.display() > 0 && iteration % param_.display() == 0) {
      const NetGraph& net = model_.nets.front().net;
      if (std::ranges::any_of(net.layers, is_metric, &NetGraph::Layer::spec)) {
        add_metrics(replica_.world, net, gather_recordings(replica_.world, {last_recordings_}),
                    result.outputs);
      }
      log_probes(net.graph, result.probes);
      caffe_log::progress(iteration, iteration - last_display_, since_display_.seconds(),
                          param_.display(), loss);
      caffe_log::train_outputs(result.outputs);
      caffe_log::rate(iteration, rate);
      since_display_.restart();
      last_display_ = iteration;
    }
    if (monitor_->is_due(iteration))
      monitor_->record_step({iteration, first_sample}, loss, rate, result.outputs);
    monitor_->show({iteration, first_sample}, loss);
  }
}

// No step has changed the State since the one before `step`.
void Solver::diverge(Enqueued step, double loss) {
  if (snapshotter_) snapshotter_->wait();
  monitor_.reset();
  runner_.reset();
  testers_.clear();
  const std::string cause = find_divergence(replica_, nets_.front(), step.first_sample);
  if (!replica_.world.is_root()) replica_.world.await_end();
  fail(
      "training diverged in step {}: the loss ({:g}) or its gradient is not finite. {}. Lower "
      "base_lr, or check the scale of the data and the fillers",
      step.iteration, loss, cause);
}

double Solver::smoothed_loss(double loss) {
  recent_losses_.push_back(loss);
  if (std::ssize(recent_losses_) > param_.average_loss()) recent_losses_.pop_front();
  return std::accumulate(recent_losses_.begin(), recent_losses_.end(), 0.0) /
         static_cast<double>(recent_losses_.size());
}

Requests& Solver::own_requests() {
  const SignalRequests fresh = take_requests_();
  if (fresh.stop) own_requests_.stop = 1;
  if (fresh.snapshot) own_requests_.snapshot = 1;
  return own_requests_;
}

void Solver::test() {
  read_results();
  monitor_->pause();
  if (snapshot_requested_) snapshot();
  // Whatever a test does to any rank, the training so far is safe by then.
  if (snapshotter_) snapshotter_->wait();
  replica_.world.barrier();
  before_test_ = gather_position();
  for (std::size_t i = 0; i < testers_.size() && !stop_requested_; ++i) {
    if (param_.test_iter(static_cast<int>(i)) == 0) continue;
    caffe_log::testing(iteration_, i);
    monitor_->show_testing();
    Scores scores = run_test(testers_[i]);
    stop_requested_ = scores.samples == 0;
    if (stop_requested_) return;
    add_metrics(replica_.world, model_.nets[i + 1].net, scores.recordings, scores.outputs);
    if (param_.test_compute_loss()) caffe_log::test_loss(scores.loss);
    caffe_log::test_outputs(scores.outputs);
    monitor_->record_test({iteration_, samples_}, static_cast<int>(i), scores.outputs);
    write_recordings(replica_.world, model_.nets[i + 1].net, scores.recordings);
    if (!snapshotter_ || !best_output_ || best_output_->test_net != i) continue;
    wire::Score score;
    score.set_output(param_.snapshot_best());
    score.set_value(scores.outputs[best_output_->output].values.front());
    score.set_iteration(iteration_);
    score.set_samples(scores.samples);
    score.set_data_fingerprint(tested_fingerprint_);
    snapshotter_->offer_best(score, best_output_->is_higher_better);
  }
}

Scores Solver::run_test(Tester& tester) {
  try {
    return tester.run([this] { return own_requests().stop > 0; });
  } catch (const DamagedTest&) {
    // It must not also cost the steps since the last snapshot.
    if (iteration_ > 0 && plans_snapshots(param_)) snapshot();
    if (snapshotter_) snapshotter_->wait();
    replica_.world.barrier();
    throw;
  }
}

wire::RunPosition Solver::gather_position() {
  wire::RunPosition position;
  position.set_samples(samples_);
  *position.add_recurrent_state() = runner_->gather_recurrent_state();
  for (Tester& tester : testers_) {
    position.add_test_samples(tester.position());
    *position.add_recurrent_state() = tester.runner().gather_recurrent_state();
  }
  return position;
}

void Solver::snapshot() {
  read_results();
  monitor_->pause();
  snapshot_requested_ = false;
  if (std::exchange(last_snapshot_, iteration_) == iteration_) return;
  const Stopwatch pause;
  wire::RunPosition position = before_test_ ? *before_test_ : gather_position();
  position.set_seed(replica_.seed);
  position.set_solver_type(param_.type());
  position.mutable_recent_losses()->Add(recent_losses_.begin(), recent_losses_.end());
  *position.mutable_conditions() = conditions_;
  // Before the writer starts, which would take the core.
  std::uint64_t checksum = 0;
  if (replica_.world.size() > 1)
    checksum =
        snapshotter_ ? snapshotter_->copy_state(iteration_).checksum() : replica_.state.checksum();
  if (snapshotter_)
    snapshotter_->begin({iteration_, schedule_.step(iteration_ - 1), std::move(position)},
                        monitor_->flush());
  try {
    if (replica_.world.size() > 1) check_same_weights(replica_.world, checksum);
  } catch (const MachineError&) {
    // A mismatch must not also cost the steps since the last snapshot.
    if (snapshotter_) snapshotter_->wait();
    replica_.world.barrier();
    throw;
  }
  own_requests().snapshot = 0;  // One signal to mpirun reaches the ranks at different steps.
  VLOG(1) << fmt::format("The snapshot paused training for {:.1f} ms", 1e3 * pause.seconds());
}

}  // namespace learner
