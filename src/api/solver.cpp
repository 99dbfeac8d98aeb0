#include <algorithm>

#include "api/net.hpp"
#include "engine/preprocessing.hpp"
#include "learner/solver.hpp"
#include "monitor/observers.hpp"

namespace learner::api {
namespace {

struct LastLoss : train::SolverObserver {
  explicit LastLoss(train::Solver& /*solver*/) {}

  void step_ended(const train::EndedStep& step) override { loss = step.loss; }

  double loss = 0;
};

train::SolverOptions solver_options(const SolverOptions& given) {
  using From = train::Resume::From;
  // No gradient accumulation, because the caller reads and sets blobs as whole batches.
  train::SolverOptions options{.weights = given.weights, .memory = {.accumulates = false}};
  if (given.snapshot == "auto") {
    options.resume = {From::newest_if_any};
  } else if (!given.snapshot.empty()) {
    if (!given.weights.empty()) fail("give a snapshot to resume or weights to fine-tune, not both");
    options.resume = {From::file, given.snapshot};
  }
  return options;
}

struct Training {
  Training(Context::Implementation& context, const Path& prototxt, const SolverOptions& given)
      : options(solver_options(given)),
        solver(context.world, context.device(),
               caffe::read_solver(prototxt, given.overrides, context.world.root_files()), options),
        last(solver.add<LastLoss>()),
        snapshots(monitor::add_usual_observers(
            solver, options,
            monitor::JobInfo{.weights = given.weights, .placements = context.opened.placements})) {}

  // All ranks call it before the solver works, since the caller may have set parameters.
  void check_parameters(distributed::World& world) {
    const backend::State& state = solver.replica().state;
    if (std::ranges::max(world.gather(state.version() != version ? 1 : 0)) == 0) return;
    snapshots.note_changed_parameters();
    const std::uint64_t own = world.size() > 1 ? state.checksum() : 0;
    if (std::ranges::count(world.gather(own), own) != world.size())
      fail("the ranks have different parameters; set the same values on every rank");
  }

  const train::SolverOptions options;
  train::Solver solver;
  const LastLoss& last;
  train::Snapshots& snapshots;
  std::uint64_t version = solver.replica().state.version();  // As the solver left it.
};

void check_same_shapes(distributed::World& world, const engine::CompiledNet& own) {
  const std::array form{static_cast<std::uint64_t>(own.batch()),
                        static_cast<std::uint64_t>(own.shared_statistics_rows()),
                        own.program.collective_signature()};
  if (std::ranges::count(world.gather(form), form) == world.size()) return;
  fail("the ranks have different batch sizes or output sizes; give every rank the same batch size");
}

}  // namespace
}  // namespace learner::api

namespace learner {

class Solver::Implementation {
 public:
  // Runs `action` on the training net, with the inputs that the caller has set.
  void train(const std::function<void()>& action) {
    if (!failure.empty()) fail("the solver cannot continue after an earlier error: {}", failure);
    net->context->call_together([&] {
      engine::Net& trained = training->solver.net();
      net->passes.feed(trained);
      api::check_same_shapes(net->context->world, trained.plan());
      training->check_parameters(net->context->world);
      try {
        action();
        training->version = net->replica.state.version();
      } catch (const std::exception& error) {
        failure = error.what();
        throw;
      }
    });
  }

  std::shared_ptr<Net::Implementation> net;
  api::Training* training = nullptr;  // The net owns it.
  std::string failure;
};

Solver::Solver(const Context& context, const Path& prototxt, const SolverOptions& options)
    : implementation_(std::make_shared<Implementation>()) {
  context.implementation_->call_together([&] {
    const auto training =
        std::make_shared<api::Training>(*context.implementation_, prototxt, options);
    engine::Replica& replica = training->solver.replica();
    implementation_->training = training.get();
    implementation_->net = std::make_shared<Net::Implementation>(
        context.implementation_, training, replica, engine::notes_of(replica.model));
  });
}

double Solver::step(int count) {
  if (count < 0) fail("a solver cannot take {} steps", count);
  api::Training& training = *implementation_->training;
  implementation_->train([&] {
    for (int i = 0; i < count; ++i) training.solver.step();
    training.solver.pause();
  });
  return training.last.loss;
}

void Solver::solve() {
  implementation_->train([&] { implementation_->training->solver.solve(); });
  implementation_->failure =
      "`solve` has already finished the run; resume from its snapshot to continue";
}

void Solver::snapshot() {
  implementation_->train([&] {
    implementation_->training->snapshots.take();
    implementation_->training->snapshots.wait();
    implementation_->net->context->world.barrier();
  });
}

int Solver::iteration() const { return implementation_->training->solver.iteration(); }

Net Solver::net() const { return Net(implementation_->net); }

}  // namespace learner
