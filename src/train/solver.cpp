#include "train/solver.hpp"

#include <glog/logging.h>

#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "engine/recordings.hpp"
#include "engine/weights.hpp"
#include "train/divergence.hpp"

namespace learner::train {
namespace {

data::Shard training_shard(const engine::Replica& replica, const caffe::SolverSpec& solver,
                           Index samples) {
  data::Shard shard = engine::Net::shard_of(replica.world, replica.model.nets.front(), samples,
                                            replica.world.size());
  shard.most_damaged = solver.param.max_damaged();
  return shard;
}

// A snapshot from Caffe records only the iteration.
Index samples_before(const Start& start, Index per_step) {
  if (start.position().has_samples()) return start.position().samples();
  return start.snapshot ? start.snapshot->state.iteration * per_step : 0;
}

// Gives the training net its first parameters, and returns where it continues reading.
data::Shard begin_run(engine::Replica& replica, const caffe::SolverSpec& solver, Start& start,
                      Index samples) {
  if (start.snapshot) {
    resume_from(*start.snapshot, replica, solver);
  } else {
    for (const caffe::Weights& weights : start.weights) start.inputs.push_back(weights.file);
    engine::log_finetuning(engine::initialise_weights(replica, std::move(start.weights)));
  }
  return training_shard(replica, solver, samples);
}

}  // namespace

Solver::Solver(distributed::World& world, backend::Device& device, caffe::SolverSpec spec,
               const SolverOptions& options)
    : spec_(std::move(spec)),
      take_requests_(options.take_requests),
      start_(find_start(world, spec_, options.resume, options.weights, options.folder)),
      model_(world, device, spec_, options, start_),
      replica_(world, device, model_, choose_seed(param(), start_.snapshot, world)),
      iteration_(start_.snapshot ? start_.snapshot->state.iteration : 0),
      samples_(
          samples_before(start_, model_.nets.front().batch() * param().iter_size() * world.size())),
      net_(replica_, 0, begin_run(replica_, spec_, start_, samples_)) {
  resolve_epochs(options.epochs);
  schedule_.check_fields();
  take_position();
}

Solver::~Solver() { close(); }

void Solver::take_position() {
  recent_losses_.clear();
  for (const double loss : start_.position().recent_losses()) smoothed_loss(loss);
  restore_recurrent_state(net_, start_.position(), 0);
  start_loss_scale(replica_, start_.position());
}

void Solver::close() {
  while (!observers_.empty()) observers_.pop_back();
}

void Solver::restore(const Path& file) {
  Snapshot snapshot = read_snapshot(file, world().root_files());
  const std::uint64_t seed = replica_.seed;
  if (snapshot.state.position) replica_.seed = choose_seed(param(), snapshot, world());
  try {
    resume_from(snapshot, replica_, spec_);
  } catch (const Error&) {
    replica_.seed = seed;
    throw;
  }
  close();
  iteration_ = snapshot.state.iteration;
  start_.snapshot = std::move(snapshot);
  samples_ = samples_before(start_, samples_per_step());
  net_.take_borrowed_batches();
  read_from_position();
  net_.set_recurrent_state({});
  take_position();
}

void Solver::read_from_position() {
  data::Shard shard = training_shard(replica_, spec_, samples_);
  shard.batch = net_.plan().net.graph.batch;
  net_.read(shard);
}

void Solver::carry_on() {
  enqueued_.clear();
  net_.discard_results();
  if (net_.plan().key.mode == engine::PlanKey::Mode::diagnose) {
    engine::PlanKey key = model_.nets.front().key;
    key.request.inputs = net_.plan().key.request.inputs;
    net_.reshape(key);
    read_from_position();
  }
  own_requests_ = {};
  is_stopped_ = has_finished_early_ = false;
}

void Solver::count_borrowed_batches() {
  const auto [least, most] = std::ranges::minmax(world().gather(net_.take_borrowed_batches()));
  samples_ += most * samples_per_step() / param().iter_size();
  if (least != most) read_from_position();
}

Index Solver::samples_in(double epochs, const std::string& setting) const {
  const engine::CompiledNet& net = model_.nets.front();
  if (net.sources.empty())
    net.net.origin.fail("", "{} needs a training net with a database", setting);
  const double samples = std::round(epochs * static_cast<double>(net.sources.front()->size()));
  if (samples / static_cast<double>(samples_per_step()) + iteration_ >= INT32_MAX)
    fail("{} {:g} takes more steps than the limit of {}", setting, epochs, INT32_MAX);
  return static_cast<Index>(samples);
}

// A resumed run may have had another batch size, so steps are counted from its current position.
int Solver::iteration_after(double epochs, const std::string& setting) const {
  const double steps = std::ceil(static_cast<double>(samples_in(epochs, setting) - samples_) /
                                 static_cast<double>(samples_per_step()));
  return static_cast<int>(std::max(iteration_ + steps, 0.0));
}

// A whole number of steps between the changes would drift away from the epochs.
void Solver::list_steps(double epochs) {
  constexpr int kMostListed = 10'000;
  caffe::SolverParameter& own = spec_.param;
  if (epochs == 0 || own.max_iter() / own.stepsize() > kMostListed ||
      samples_in(epochs, "") < samples_per_step())
    return;
  own.set_lr_policy("multistep");
  own.clear_stepvalue();
  while (own.stepvalue().empty() || *own.stepvalue().rbegin() < own.max_iter())
    own.add_stepvalue(iteration_after(epochs * (own.stepvalue_size() + 1), "stepsize_epochs"));
  schedule_.read_policy();
}

void Solver::resolve_epochs(std::optional<double> given) {
  caffe::SolverParameter& own = spec_.param;
  if (given || own.has_epochs()) {
    const char* setting = given ? "--epochs" : "epochs";
    const double epochs = given.value_or(own.epochs());
    own.set_max_iter(std::max(iteration_after(epochs, setting), iteration_));
    LOG(INFO) << fmt::format("{} {:g} sets max_iter: {}", setting, epochs, own.max_iter());
  }
  if (own.has_warmup_epochs())
    own.set_warmup_iter(iteration_after(own.warmup_epochs(), "warmup_epochs"));
  for (const double epochs : own.stepvalue_epochs())
    own.add_stepvalue(iteration_after(epochs, "stepvalue_epochs"));
  if (own.has_stepsize_epochs()) {
    const Index samples = samples_in(own.stepsize_epochs(), "stepsize_epochs");
    own.set_stepsize(static_cast<int>(std::max<Index>(divide_up(samples, samples_per_step()), 1)));
    if (own.lr_policy() == "step") list_steps(own.stepsize_epochs());
  }
  if (own.test_epochs() > 0) samples_in(own.test_epochs(), "test_epochs");
  if (own.snapshot_epochs() > 0) samples_in(own.snapshot_epochs(), "snapshot_epochs");
  // The run folder keeps this solver, which must not have both forms of a field.
  own.clear_epochs();
  own.clear_warmup_epochs();
  own.clear_stepvalue_epochs();
  own.clear_stepsize_epochs();
}

// An interval in epochs is due after the step in which it ends.
bool Solver::is_due(int steps, double epochs) const {
  if (epochs == 0) return steps > 0 && iteration_ % steps == 0;
  return samples_ % std::max<Index>(samples_in(epochs, ""), 1) < samples_per_step();
}

void Solver::open() {
  world().barrier();  // A run that cannot start leaves an earlier run's files where they are.
  for (const std::unique_ptr<SolverObserver>& observer : std::views::reverse(observers_))
    observer->open();
  start_.snapshot.reset();
}

compiler::StepSize Solver::next_size() const {
  const compiler::StepSize size = schedule_.at(iteration_);
  if (!std::isfinite(size.rate) && iteration_ >= param().max_iter())
    spec_.origin.fail("max_iter",
                      "lr_policy has no learning rate for step {}, which is past max_iter",
                      iteration_);
  return size;
}

void Solver::apply_update(const std::function<void()>& write_gradients) {
  // No pass has added to the running sums, so they must not decay.
  const compiler::StateLayout& layout = model_.layout;
  std::map<compiler::ParameterId, std::vector<float>> sums;
  for (compiler::ParameterId id = 0; id < layout.offsets.size(); ++id) {
    if (!layout.learns(id) && layout.offsets[id] < layout.sums_end)
      sums[id] = replica_.state.read(backend::State::Part::weights, id);
  }
  net_.enqueue_update(next_size(), write_gradients);
  const engine::PassResult result = net_.take_result();
  for (auto& [id, values] : sums) replica_.state.overwrite(id, std::move(values));
  if (!result.updated && !result.was_skipped)
    fail("the gradients of step {} are not finite, so no parameter was changed", iteration_);
  ++iteration_;
}

void Solver::step() {
  notify(&SolverObserver::before_step);
  if (is_stopped_) return;

  NextStep next{std::exchange(own_requests(), {})};
  notify(&SolverObserver::enqueuing, next);
  const compiler::StepSize size = next_size();
  if (next.is_traced) {
    notify(&SolverObserver::step_traced, net_.trace_step(size, next.requests));
  } else {
    net_.enqueue_step(size, next.requests, next.before_update);
  }
  enqueued_.push_back({.iteration = iteration_,
                       .first_sample = samples_,
                       .rate = size.rate,
                       .is_displayed = is_due(param().display())});
  // One step is always in flight, so every rank acts on step k before it queues step k + 2.
  read_results(enqueued_.back().is_displayed ? 0 : 1);

  ++iteration_;
  samples_ += samples_per_step();
  notify(&SolverObserver::after_step);
}

void Solver::solve() {
  notify(&SolverObserver::start);
  while (iteration_ < param().max_iter() && !is_stopped_) step();
  pause();
  notify(&SolverObserver::steps_ended);

  // One more pass also shows whether the last snapshot is valid, so that older ones may be deleted.
  const bool shows_loss = !is_stopped_ && is_due(param().display());
  std::optional<double> loss;
  if (shows_loss || param().snapshot_keep() > 0) {
    net_.enqueue_pass();
    loss = net_.take_result().loss;
  }
  notify(&SolverObserver::last_loss, loss,
         shows_loss ? std::optional(smoothed_loss(*loss)) : std::nullopt);
  notify(&SolverObserver::conclude);
  for (const std::unique_ptr<SolverObserver>& observer : std::views::reverse(observers_))
    observer->finish();
}

void Solver::pause() {
  read_results(0);
  notify(&SolverObserver::pause);
}

void Solver::read_results(std::size_t unread) {
  while (enqueued_.size() > unread) {
    EndedStep step = std::move(enqueued_.front());
    enqueued_.pop_front();
    engine::PassResult& result = step.result = net_.take_result();
    step.loss = result.loss / param().iter_size();
    if (!result.updated && !result.was_skipped) diverge(step);
    step.loss = smoothed_loss(step.loss);
    is_stopped_ = is_stopped_ || result.stop_requested;
    const caffe::NetGraph& graph = result.plan->net;
    if (step.is_displayed &&
        std::ranges::count(graph.layers, caffe::Role::metric,
                           [](const auto& layer) { return layer.spec.role(); }) > 0)
      engine::add_metrics(world(), graph, engine::gather_recordings(world(), {result.recordings}),
                          result.outputs);
    notify(&SolverObserver::step_ended, step);
  }
}

// No step has changed the parameters since the one before `step`.
void Solver::diverge(const EndedStep& step) {
  is_stopped_ = true;
  enqueued_.clear();
  iteration_ = step.iteration;
  samples_ = step.first_sample;
  notify(&SolverObserver::abort);
  const std::string cause = find_divergence(world(), net_, step.first_sample);
  if (!world().is_root()) world().await_end();
  std::string advice = "Lower base_lr, or check the scale of the data and the fillers";
  if (step.result.loss_scale) {
    advice =
        std::isfinite(step.loss)
            ? "Even the least loss scale overflows in fp16; scale the data down, or give another "
              "--precision"
            : advice + ". No activation may exceed 65504 in fp16, so also try another --precision";
  }
  fail("training diverged in step {}: the loss ({:g}) or its gradient is not finite. {}. {}",
       step.iteration, step.loss, cause, advice);
}

double Solver::smoothed_loss(double loss) {
  recent_losses_.push_back(loss);
  if (std::ssize(recent_losses_) > param().average_loss()) recent_losses_.pop_front();
  return std::accumulate(recent_losses_.begin(), recent_losses_.end(), 0.0) /
         static_cast<double>(recent_losses_.size());
}

compiler::Requests& Solver::own_requests() {
  const SignalRequests fresh = take_requests_();
  if (fresh.stop) own_requests_.stop = 1;
  if (fresh.snapshot) own_requests_.snapshot = 1;
  return own_requests_;
}

Progress Solver::progress() {
  wire::RunPosition position;
  position.set_samples(samples_);
  position.set_seed(replica_.seed);
  position.set_solver_type(param().type());
  position.mutable_recent_losses()->Add(recent_losses_.begin(), recent_losses_.end());
  *position.mutable_conditions() = conditions_of(replica_);
  *position.add_recurrent_state() = net_.gather_recurrent_state();
  save_loss_scale(replica_, position);
  notify(&SolverObserver::save, position);
  return {iteration_, schedule_.step(iteration_ - 1), std::move(position)};
}

}  // namespace learner::train
