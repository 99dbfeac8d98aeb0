#include "api/training.hpp"

#include <algorithm>

#include "engine/preprocessing.hpp"
#include "monitor/observers.hpp"

namespace learner::api {
namespace {

// No gradient accumulation, because the caller reads and sets blobs as whole batches.
train::SolverOptions with_whole_batches(train::SolverOptions options) {
  options.memory.accumulates = false;
  return options;
}

}  // namespace

Training::Training(std::shared_ptr<Context::Implementation> context, caffe::SolverSpec spec,
                   train::SolverOptions options)
    : context(std::move(context)),
      options(with_whole_batches(std::move(options))),
      solver(this->context->world, this->context->device(), std::move(spec), this->options) {}

void Training::open(bool is_recorded) {
  std::optional<monitor::JobInfo> job;
  if (is_recorded) job = {.weights = options.weights, .placements = context->opened.placements};
  try {
    monitor::add_usual_observers(solver, options, job);
  } catch (const std::exception&) {
    solver.close();
    throw;
  }
}

void Training::check_same_shapes() {
  const engine::CompiledNet& own = solver.net().plan();
  const std::array form{static_cast<std::uint64_t>(own.batch()),
                        static_cast<std::uint64_t>(own.shared_statistics_rows()),
                        own.program.collective_signature()};
  if (std::ranges::count(context->world.gather(form), form) == context->world.size()) return;
  fail("the ranks have different batch sizes or output sizes; give every rank the same batch size");
}

bool Training::note_callers_parameters() {
  distributed::World& world = context->world;
  const backend::State& state = solver.replica().state;
  if (!world.any(state.version() != version_)) return true;
  if (auto* snapshots = solver.find<train::Snapshots>()) snapshots->note_changed_parameters();
  const std::uint64_t own = world.size() > 1 ? state.checksum() : 0;
  return std::ranges::count(world.gather(own), own) == world.size();
}

void Training::snapshot() {
  train::Snapshots& snapshots = *solver.find<train::Snapshots>();
  snapshots.take();
  snapshots.wait();
  context->world.barrier();
}

LoadedModel model_of(const std::shared_ptr<Training>& training) {
  engine::Replica& replica = training->solver.replica();
  return {training->context, {training, &replica}, engine::notes_of(replica.model)};
}

}  // namespace learner::api
