#include "learner/solver.hpp"
#include "api/net.hpp"
#include "api/training.hpp"

namespace learner::api {
namespace {

struct LastLoss : train::SolverObserver {
  explicit LastLoss(train::Solver& /*solver*/) {}

  void step_ended(const train::EndedStep& step) override { loss = step.loss; }

  double loss = 0;
};

train::SolverOptions solver_options(const SolverOptions& given) {
  using From = train::Resume::From;
  train::SolverOptions options{.weights = given.weights};
  if (given.snapshot == "auto") {
    options.resume = {From::newest_if_any};
  } else if (!given.snapshot.empty()) {
    if (!given.weights.empty()) fail("give a snapshot to resume or weights to fine-tune, not both");
    options.resume = {From::file, given.snapshot};
  }
  return options;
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
      training->solver.net().set_inputs(net->passes.inputs());
      training->check_same_shapes();
      if (!training->note_callers_parameters())
        fail("the ranks have different parameters; set the same values on every rank");
      try {
        action();
        training->note_own_parameters();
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
  const std::shared_ptr<Context::Implementation>& own = context.implementation_;
  own->call_together([&] {
    const train::SolverOptions wanted = api::solver_options(options);
    const auto training = std::make_shared<api::Training>(
        own, caffe::read_solver(prototxt, options.overrides, own->world.root_files()), wanted);
    training->solver.add<api::LastLoss>();
    training->open();
    implementation_->training = training.get();
    implementation_->net = std::make_shared<Net::Implementation>(api::model_of(training));
  });
}

double Solver::step(int count) {
  if (count < 0) fail("a solver cannot take {} steps", count);
  api::Training& training = *implementation_->training;
  implementation_->train([&] {
    for (int i = 0; i < count; ++i) training.solver.step();
    training.solver.pause();
  });
  return training.solver.find<api::LastLoss>()->loss;
}

void Solver::solve() {
  implementation_->train([&] { implementation_->training->solver.solve(); });
  implementation_->failure =
      "`solve` has already finished the run; resume from its snapshot to continue";
}

void Solver::snapshot() {
  implementation_->train([&] { implementation_->training->snapshot(); });
}

int Solver::iteration() const { return implementation_->training->solver.iteration(); }

Net Solver::net() const { return Net(implementation_->net); }

}  // namespace learner
