#include "train/solver.hpp"

#include <fmt/format.h>
#include <glog/logging.h>

#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "base/text.hpp"
#include "report/caffe_log.hpp"
#include "report/probe_log.hpp"
#include "train/agreement.hpp"
#include "train/preprocessing.hpp"
#include "train/recordings.hpp"
#include "train/start_log.hpp"
#include "train/weights.hpp"

namespace learner {
namespace {

std::vector<NetSpec> all_nets(const SolverSpec& spec, const SolverOptions& options) {
  std::vector<NetSpec> nets{train_net(spec)};
  if (options.batch_size) set_batch_size(nets.front(), *options.batch_size);
  for (NetSpec& net : test_nets(spec)) nets.push_back(std::move(net));
  return nets;
}

ops::TrustRule trust_of(const caffe::SolverParameter& param) {
  if (param.local_lr_auto()) return {ops::TrustRule::Kind::lars, param.local_gw_ratio()};
  if (!param.larc()) return {};
  return {ops::TrustRule::Kind::larc, param.larc_eta(), param.larc_policy() == "clip",
          param.larc_turbo()};
}

ops::Descent descent_of(const caffe::SolverParameter& param) {
  const auto method = static_cast<ops::Descent::Method>(
      std::ranges::find(kSolverTypes, param.type()) - kSolverTypes.begin());
  return {method, param.delta(),
          method == ops::Descent::Method::rmsprop ? param.rms_decay() : param.momentum2()};
}

Training training_of(const caffe::SolverParameter& param, const SolverOptions& options,
                     World& world, const Device& device) {
  Spread spread = options.spread.value_or(Spread{world.topology(), world.rank()});
  spread.options = agree_on_exchange(world, device, spread.options);
  return {.rule = {.weight_decay = param.weight_decay(),
                   .l1_decay = param.regularization_type() == "L1",
                   .clip_norm = param.clip_gradients(),
                   .trust = trust_of(param),
                   .descent = descent_of(param)},
          .spread = std::move(spread),
          .passes = param.iter_size()};
}

std::uint64_t choose_seed(const caffe::SolverParameter& param,
                          const std::optional<Snapshot>& snapshot, World& world) {
  if (param.random_seed() >= 0) return param.random_seed();
  if (snapshot && snapshot->progress.seed) return *snapshot->progress.seed;
  return world.from_root(std::random_device()());
}

// Whether two types keep the same kind of history.
bool can_resume(const std::string& saved, const std::string& type) {
  const auto kind = [](const std::string& name) {
    return name == "Nesterov" ? "SGD" : name == "AdamW" ? "Adam" : name;
  };
  return kind(saved) == kind(type);
}

std::vector<Path> solver_weights(const SolverSpec& spec) {
  std::vector<Path> files;
  for (int i = 0; i < spec.param.weights_size(); ++i) {
    for (const std::string& name : split(spec.param.weights(i), ',')) {
      files.push_back(
          spec.origin.find(indexed("weights", i), std::string(trim(name)), "the weights file"));
    }
  }
  return files;
}

}  // namespace

Solver::Solver(World& world, Device& device, SolverSpec spec, const SolverOptions& options)
    : Solver(world, device, std::move(spec), options,
             options.snapshot ? std::optional(read_snapshot(*options.snapshot, world.root_files()))
                              : std::nullopt) {}

Solver::Solver(World& world, Device& device, SolverSpec spec, const SolverOptions& options,
               const std::optional<Snapshot>& snapshot)
    : spec_(std::move(spec)),
      take_requests_(options.take_requests),
      timing_interval_(options.timing_interval),
      // Braces fix the order of the arguments, which involve the other ranks.
      model_{
          all_nets(spec_, options),
          source_opener(),
          device.target(),
          {.training = training_of(param_, options, world, device), .left_out = options.left_out}},
      session_(world, device, model_, choose_seed(param_, snapshot, world)),
      snapshot_form_{snapshot_prefix(spec_), param_.snapshot_format(), param_.snapshot_diff(),
                     preprocessing_of(model_)} {
  const CompiledNet& net = model_.nets.front();
  if (!net.program.update) {
    net.net.origin.fail("", "the training net has no loss layer and no loss_weight");
  }
  if (param_.snapshot() > 0 || param_.snapshot_after_train()) {
    check_weights_fit_format(model_, snapshot_form_);
    if (world.is_root()) {
      with_context(spec_.origin.where("snapshot_prefix"),
                   [&] { prepare_to_write(snapshot_form_.prefix); });
    }
  }
  prepare_recordings(world, net.net, world.size());
  load_state(options, snapshot);

  Progress progress = snapshot ? snapshot->progress : Progress{};
  iteration_ = last_display_ = progress.iteration;
  schedule_.restore(progress.rate_step);
  samples_ = progress.samples.value_or(iteration_ * samples_per_step());
  if (options.epochs) set_epochs(*options.epochs);
  if (!options.batch_size) warn_of_nvidia_batch(spec_, net.net, world.size());
  runner_.emplace(session_, net, samples_, world.size());
  progress.test_samples.resize(param_.test_iter_size());
  for (int i = 0; i < param_.test_iter_size(); ++i) {
    testers_.emplace_back(session_, model_.nets[i + 1], param_.test_iter(i),
                          progress.test_samples[i]);
  }
}

void Solver::load_state(const SolverOptions& options, const std::optional<Snapshot>& snapshot) {
  if (snapshot) {
    if (const std::string& type = snapshot->progress.solver_type;
        !type.empty() && !can_resume(type, param_.type())) {
      spec_.origin.fail(
          "type",
          "{} has the history of {}, which {} cannot go on from; give its .caffemodel to --weights",
          snapshot->file.string(), type, param_.type());
    }
    restore(session_, *snapshot);
    LOG(INFO) << "Resuming from " << snapshot->file.string();
    return;
  }
  const std::vector<Path> files = options.weights.empty() ? solver_weights(spec_) : options.weights;
  log_finetuning(initialise_weights(session_, read_weights(files, session_.world.root_files())));
}

Index Solver::samples_per_step() const {
  const Index batch = model_.nets.front().net.graph.batch;
  return batch * param_.iter_size() * session_.world.size();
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
  const std::vector<PassTimes> all = session_.world.gather(times);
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
  log_start(session_, spec_,
            static_cast<double>(samples_) + static_cast<double>(samples_per_step()) * steps_left);
  caffe_log::solving(model_.nets.front().net.name);
  since_display_.restart();
  while (iteration_ < param_.max_iter() && !stop_requested_) step();
  read_reports();
  if (param_.snapshot_after_train() || snapshot_requested_) snapshot();
  if (!last_recordings_.empty()) {
    write_recordings(session_.world, model_.nets.front().net,
                     gather_recordings(session_.world, {last_recordings_}));
  }
  if (stop_requested_) {
    caffe_log::stopped_early();
    return;
  }
  if (is_due(param_.display())) {
    runner_->launch_pass();
    caffe_log::final_loss(iteration_, smoothed_loss(runner_->take_report().loss));
  }
  if (is_due(param_.test_interval())) test();
  caffe_log::done();
}

void Solver::step() {
  if (is_due(param_.test_interval()) && (iteration_ > 0 || param_.test_initialization())) test();
  if (stop_requested_) return;
  const StepSize size = schedule_.next(iteration_);
  const Requests requests = std::exchange(own_requests(), {});
  if (param_.snapshot_diff()) session_.state.mark_weights();
  if (is_due(timing_interval_)) {
    std::vector<PlanSpans> passes = runner_->trace_step(size, requests);
    passes.pop_back();  // The update.
    log_times(pass_times(passes));
  } else {
    runner_->launch_step(size, requests);
  }
  launched_.push_back({iteration_, size.rate});
  // The device keeps one step in hand, so every rank acts on step k before it launches step k + 2.
  read_reports(is_due(param_.display()) ? 0 : 1);
  ++iteration_;
  samples_ += samples_per_step();
  if (is_due(param_.snapshot()) || snapshot_requested_) snapshot();
}

void Solver::read_reports(std::size_t unread) {
  for (; launched_.size() > unread; launched_.pop_front()) {
    const auto [iteration, rate] = launched_.front();
    Report report = runner_->take_report();
    last_recordings_ = std::move(report.recordings);
    const double mean_loss = report.loss / param_.iter_size();
    if (!report.updated) {
      fail(
          "training diverged in step {}: the loss ({:g}) or its gradient is not finite; lower "
          "base_lr, or check the scale of the data and the fillers",
          iteration, mean_loss);
    }
    stop_requested_ = stop_requested_ || report.stop_requested;
    snapshot_requested_ = snapshot_requested_ || report.snapshot_requested;
    const double loss = smoothed_loss(mean_loss);
    if (param_.display() == 0 || iteration % param_.display() != 0) continue;
    log_probes(model_.nets.front().net.graph, report.probes);
    caffe_log::progress(iteration, iteration - last_display_, since_display_.seconds(),
                        param_.display(), loss);
    caffe_log::train_outputs(report.outputs);
    caffe_log::rate(iteration, rate);
    since_display_.restart();
    last_display_ = iteration;
  }
}

double Solver::smoothed_loss(double loss) {
  recent_losses_.push_back(loss);
  if (std::ssize(recent_losses_) > param_.average_loss()) recent_losses_.pop_front();
  return std::accumulate(recent_losses_.begin(), recent_losses_.end(), 0.0) /
         static_cast<double>(recent_losses_.size());
}

Requests& Solver::own_requests() {
  const Requests fresh = take_requests_();
  own_requests_.stop += fresh.stop;
  own_requests_.snapshot += fresh.snapshot;
  return own_requests_;
}

void Solver::test() {
  read_reports();
  for (std::size_t i = 0; i < testers_.size() && !stop_requested_; ++i) {
    caffe_log::testing(iteration_, i);
    const Scores scores = testers_[i].run([this] { return own_requests().stop > 0; });
    stop_requested_ = scores.samples == 0;
    if (stop_requested_) return;
    if (param_.test_compute_loss()) caffe_log::test_loss(scores.loss);
    caffe_log::test_outputs(scores.outputs);
    write_recordings(session_.world, model_.nets[i + 1].net, scores.recordings);
  }
}

void Solver::snapshot() {
  read_reports();
  snapshot_requested_ = false;
  if (std::exchange(last_snapshot_, iteration_) == iteration_) return;
  World& world = session_.world;
  const std::uint64_t checksum = world.size() > 1 ? session_.state.checksum() : 0;
  if (world.is_root()) {
    Progress progress{iteration_, schedule_.step(), session_.seed, samples_, {}, param_.type()};
    for (const Tester& tester : testers_) progress.test_samples.push_back(tester.position());
    // The folder is only made at start if snapshots were planned, and a signal can ask for one.
    prepare_to_write(snapshot_form_.prefix);
    StateCopy copy(session_.state);
    copy.take();
    write_snapshot(model_, copy, snapshot_form_, progress);
  }
  // Only now, so that a mismatch does not also cost the steps since the last snapshot.
  check_same_weights(world, checksum);
}

}  // namespace learner
