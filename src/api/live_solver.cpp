#include "api/live_solver.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <cstring>

#include "api/step_diffs.hpp"
#include "train/testing.hpp"

namespace learner::api {

using backend::State;
using compiler::ParameterId;

namespace {

// The solvers of a job with several ranks, by number. Each stays until the next meeting, at which
// another rank may still ask for its snapshot.
std::map<int, std::shared_ptr<LiveSolver>>& shared_solvers() {
  static auto& all = *new std::map<int, std::shared_ptr<LiveSolver>>;
  return all;
}

}  // namespace

// As in Caffe, the solvers of one script may have the same prefix.
struct LiveSolver::Prefix {
  explicit Prefix(const std::string& name) : folder(name) {}

  train::SnapshotFolder folder;
  const LiveSolver* recorder = nullptr;
};

struct LiveSolver::Interrupts {
  SignalRequests take_requests() {
    try {
      if (!caught) check();
    } catch (const std::exception&) {
      caught = std::current_exception();
      return {.stop = true};
    }
    const SignalRequests requests = take_signal_requests();
    is_signalled = is_signalled || requests.stop;
    return requests;
  }

  std::function<void()> check;
  bool is_signalled = false;
  std::exception_ptr caught = nullptr;
};

// Only the last step of a call is shown in the net, unless a callback may look at each.
class LiveSolver::Observer : public train::SolverObserver {
 public:
  Observer(train::Solver& solver, LiveSolver& live) : solver_(solver), live_(live) {}

  void before_step() override {
    if (!live_.callbacks_.empty()) call_on_start();
  }

  void enqueuing(train::NextStep& step) override {
    if (std::exchange(may_show_, false)) {
      net().forget_passes();
      forget_updates(solver_.replica());
    }
    is_shown_ = !live_.callbacks_.empty() || solver_.iteration() + 1 == live_.last_iteration_;
    solver_.net().keep_passes(is_shown_);
    if (live_.callbacks_.empty()) return;
    step.before_update = [this] {
      pass_ = solver_.net().take_last_pass();
      net().show_pass(pass_, {}, true);
      show_gradients(net(), solver_.net());
      for (const Callback& callback : std::vector(live_.callbacks_)) callback.on_gradients_ready();
      take_edited_gradients(solver_.replica(), solver_.net());
      solver_.replica().parameters.push();
    };
  }

  void step_ended(const train::EndedStep& step) override {
    if (is_shown_) outputs_ = step.result.outputs;
  }

  void after_step() override {
    if (!is_shown_) return;
    solver_.pause();
    solver_.net().keep_passes(false);
    if (live_.callbacks_.empty()) pass_ = solver_.net().take_last_pass();
    const std::shared_ptr<const engine::Pass> pass = std::move(pass_);
    net().show_pass(pass, outputs_, true);
    show_updates(net(), pass->weights);
    may_show_ = true;
  }

  void test_ended(std::size_t index, const engine::Scores& scores) override {
    // A rank may have had no batch of the test.
    if (const auto pass = solver_.find<train::Tests>()->net(index).take_last_pass())
      live_.nets_[index + 1]->show_pass(pass, {}, false);
    if (!scores.recordings.empty()) {
      live_.nets_[index + 1]->show_metrics(solver_.replica().model.nets[index + 1].net,
                                           scores.recordings);
    }
  }

  // The script has had its turn.
  void begin_call() {
    may_show_ = true;
    pass_.reset();
  }

 private:
  LiveNet& net() const { return *live_.nets_.front(); }

  void call_on_start() {
    solver_.pause();
    solver_.replica().parameters.update_views();
    live_.training_->note_own_parameters();
    live_.busy_.reset();
    for (const Callback& callback : std::vector(live_.callbacks_)) callback.on_start();
    live_.busy_.emplace(net());
    live_.hand_over_edits();
    begin_call();
  }

  train::Solver& solver_;
  LiveSolver& live_;
  bool may_show_ = true;  // The net may hold an earlier pass.
  bool is_shown_ = false;
  std::shared_ptr<const engine::Pass> pass_;
  std::vector<backend::OutputValues> outputs_;
};

std::shared_ptr<LiveSolver::Prefix> LiveSolver::prefix_named(const std::string& name) {
  static std::map<Path, std::weak_ptr<Prefix>> all;
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Prefix>& known = all[std::filesystem::absolute(name).lexically_normal()];
  const auto prefix = known.expired() ? std::make_shared<Prefix>(name) : known.lock();
  known = prefix;
  return prefix;
}

LiveSolver::LiveSolver(const std::shared_ptr<Context::Implementation>& context,
                       const Path& prototxt, const std::string& overrides,
                       std::optional<std::uint64_t> seed, std::function<void()> check_interrupt)
    : interrupts_(std::make_shared<Interrupts>(Interrupts{std::move(check_interrupt)})) {
  context->call_together([&] {
    distributed::World& world = context->world;
    caffe::SolverSpec spec = caffe::read_solver(prototxt, overrides, world.root_files());
    const std::int64_t scripts = world.from_root(seed ? static_cast<std::int64_t>(*seed >> 1) : -1);
    if (spec.param.random_seed() < 0 && scripts >= 0) spec.param.set_random_seed(scripts);
    prefix_ = prefix_named(caffe::snapshot_prefix(spec));
    training_ = std::make_shared<Training>(
        context, std::move(spec),
        train::SolverOptions{
            .takes_gradients = true,
            .take_requests = std::bind_front(&Interrupts::take_requests, interrupts_),
            .folder = {prefix_, &prefix_->folder}});
    LoadedModel model = model_of(training_);
    model.on_load = [own = training_.get()](const Path& file) { own->solver.add_input(file); };
    for (std::size_t i = 0; i < model.replica->model.nets.size(); ++i)
      nets_.push_back(std::make_shared<LiveNet>(model, i, i == 0 ? &solver().net() : nullptr));
  });
}

std::shared_ptr<LiveSolver> LiveSolver::create(
    const std::shared_ptr<Context::Implementation>& context, const Path& prototxt,
    const std::string& overrides, std::optional<std::uint64_t> seed,
    std::function<void()> check_interrupt) {
  static int made = 0;
  meet_ranks(*context, Call::create, 0);
  std::shared_ptr<LiveSolver> solver(
      new LiveSolver(context, prototxt, overrides, seed, std::move(check_interrupt)));
  if (context->world.size() > 1) shared_solvers()[solver->number_ = ++made] = solver;
  return solver;
}

LiveSolver::~LiveSolver() { close(); }

void LiveSolver::meet_ranks(Context::Implementation& context, Call call, int number) {
  if (context.world.size() == 1) return;
  context.call_together([&] {
    meet(context.world, call, number, [](int asked) {
      if (!shared_solvers().contains(asked))
        fail("another rank asks for a snapshot of a solver that this rank no longer has");
      LiveSolver& solver = *shared_solvers().at(asked);
      solver.run(std::nullopt, [&] { solver.take_snapshot(); });
    });
  });
  if (call != Call::snapshot)
    std::erase_if(shared_solvers(),
                  [](const auto& entry) { return entry.second.use_count() == 1; });
}

void LiveSolver::end_script() {
  if (shared_solvers().empty()) return;
  const auto context = shared_solvers().begin()->second->training_->context;
  if (!context->world.has_left() && !context->world.has_ended()) meet_ranks(*context, Call::end, 0);
  for (const auto& [number, solver] : shared_solvers()) solver->close();
}

void LiveSolver::close() {
  if (is_running_) return;  // The process is ending while another thread takes steps.
  solver().close();
  if (prefix_->recorder == this) prefix_->recorder = nullptr;
}

void LiveSolver::open() {
  if (training_->is_open()) return;
  const bool is_recorded = prefix_->recorder == nullptr || prefix_->recorder == this;
  LOG_IF(WARNING, !is_recorded) << fmt::format(
      "Another solver of this script has the snapshot_prefix {}, so this run is not recorded, and "
      "their snapshots may replace each other",
      caffe::snapshot_prefix(solver().spec()));
  training_->open(is_recorded);
  if (is_recorded) prefix_->recorder = this;
  solver().add<Observer>(*this);
}

void LiveSolver::hand_over_edits() {
  solver().net().set_inputs(nets_.front()->inputs());
  solver().net().set_seeds(nets_.front()->seeds());
  solver().set_base_rate(solver().world().from_root(solver().param().base_lr()));
  if (auto* tests = solver().find<train::Tests>()) {
    for (std::size_t i = 1; i < nets_.size(); ++i) {
      tests->net(i - 1).set_inputs(nets_[i]->inputs());
      tests->net(i - 1).keep_passes(true);
    }
  }
  solver().count_borrowed_batches();
  training_->check_same_shapes();
  solver().replica().parameters.push();
  if (!training_->note_callers_parameters()) take_roots_parameters();
}

// Scripts draw random weights on each rank, and a forward pass adds to its own rank's statistics.
void LiveSolver::take_roots_parameters() {
  LOG_IF(WARNING, !std::exchange(has_warned_, true))
      << "The ranks have different parameters, so all take those of rank 0";
  State& state = solver().replica().state;
  const JobFiles root = solver().world().root_files();
  for (ParameterId id = 0; id < state.table().parameters.size(); ++id) {
    for (const State::Part part : {State::Part::weights, State::Part::average}) {
      std::vector<float> values = state.read(part, id);
      const std::size_t bytes = values.size() * sizeof(float);
      const std::string roots = root.once(
          [&] { return std::string(reinterpret_cast<const char*>(values.data()), bytes); });
      std::memcpy(values.data(), roots.data(), bytes);
      state.write(part, id, std::move(values));
    }
  }
}

void LiveSolver::run(std::optional<Call> call, const std::function<void()>& action) {
  if (is_running_) fail("the solver is in the middle of a step, so it cannot start other work");
  std::optional<TrainingSignals> signals;
  if (call == Call::step || call == Call::solve) signals.emplace();
  if (call) meet_ranks(*training_->context, *call, number_);
  busy_.emplace(*nets_.front());
  is_running_ = true;
  const auto end_call = [&] {
    busy_.reset();
    is_running_ = false;
    solver().net().keep_passes(false);
    training_->note_own_parameters();
  };
  bool was_stopped = false, was_signalled = false;
  try {
    training_->context->call_together([&] {
      try {
        if (auto* observer = solver().find<Observer>()) observer->begin_call();
        action();
      } catch (const std::exception&) {
        // One rank can try again, but the others would not know of it.
        if (solver().world().size() > 1) throw;
        solver().carry_on();
        solver().replica().parameters.update_views();
        throw;
      }
      was_stopped = solver().was_interrupted();
      was_signalled =
          was_stopped && solver().world().any(std::exchange(interrupts_->is_signalled, false));
      if (was_signalled) training_->snapshot();
      if (solver().is_stopped() || interrupts_->caught) solver().carry_on();
      solver().replica().parameters.update_views();
    });
  } catch (const std::exception&) {
    interrupts_->caught = nullptr;
    end_call();
    throw;
  }
  end_call();
  if (interrupts_->caught) std::rethrow_exception(std::exchange(interrupts_->caught, nullptr));
  if (was_signalled) throw Stopped();
  if (was_stopped) fail("another rank was interrupted");
}

void LiveSolver::step(int count) {
  if (count < 0 || count > INT32_MAX - solver().iteration())
    fail("a solver cannot take {} steps", count);
  run(Call::step, [&] {
    open();
    hand_over_edits();
    last_iteration_ = solver().iteration() + count;
    // A request to stop would take two steps to come back.
    const auto is_interrupted = [&] { return interrupts_->caught && solver().world().size() == 1; };
    while (solver().iteration() < last_iteration_ && !solver().is_stopped() && !is_interrupted())
      solver().step();
    solver().pause();
    solver().find<train::Snapshots>()->wait();  // The script may go on to read the files.
  });
}

void LiveSolver::solve() {
  run(Call::solve, [&] {
    open();
    hand_over_edits();
    last_iteration_ = solver().param().max_iter();
    solver().solve();
  });
}

void LiveSolver::snapshot() {
  run(Call::snapshot, [&] { take_snapshot(); });
}

void LiveSolver::take_snapshot() {
  open();
  hand_over_edits();
  // A script may have removed or changed the files that this iteration has.
  solver().find<train::Snapshots>()->note_changed_parameters();
  training_->snapshot();
}

void LiveSolver::restore(const Path& file) {
  run(Call::restore, [&] { restore_from(file); });
}

bool LiveSolver::resume() {
  Path newest;
  run(Call::restore, [&] {
    newest = solver().world().root_files().once([&] {
      prefix_->folder.lock();
      return prefix_->folder.newest_whole().value_or("").string();
    });
    if (!newest.empty()) restore_from(newest);
  });
  return !newest.empty();
}

void LiveSolver::restore_from(const Path& file) {
  solver().replica().parameters.push();
  solver().restore(file);
  nets_.front()->clear_parameter_gradients();
}

void LiveSolver::apply_update() {
  run(Call::apply_update, [&] {
    engine::Replica& replica = solver().replica();
    distributed::World& world = solver().world();
    has_warned_ = true;  // Each rank's own passes give it other statistics.
    hand_over_edits();
    solver().net().host_layers().compare_own_batches();
    const auto before = replica.state.hold_weights();
    solver().apply_update([&] {
      for (const ParameterId id : replica.model.layout.learned) {
        solver().net().set_gradient(id, world.mean(replica.parameters.blob(id)->diff->values()));
      }
    });
    if (auto* snapshots = solver().find<train::Snapshots>()) snapshots->note_changed_parameters();
    show_updates(*nets_.front(), before);
  });
}

}  // namespace learner::api
