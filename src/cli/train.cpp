#include "base/notices.hpp"
#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "cli/installation.hpp"
#include "cli/memory.hpp"
#include "cli/signals.hpp"
#include "cli/spread.hpp"
#include "train/solver.hpp"

namespace learner::cli {
namespace {

std::optional<double> epochs() {
  if (!is_given("epochs")) return std::nullopt;
  if (!(FLAGS_epochs > 0)) fail<UsageError>("--epochs is {:g}; it must be above 0", FLAGS_epochs);
  return FLAGS_epochs;
}

Resume chosen_resume() {
  if (FLAGS_snapshot.empty()) return {};
  if (FLAGS_snapshot == "auto") return {Resume::From::newest_if_any};
  if (FLAGS_snapshot == "latest") return {Resume::From::newest};
  if (!FLAGS_weights.empty()) {
    fail<UsageError>("give --snapshot F to resume or --weights to fine-tune, not both");
  }
  return {Resume::From::file, FLAGS_snapshot};
}

}  // namespace

void train_command(World& world) {
  SolverOptions options{.weights = weights_files(),
                        .resume = chosen_resume(),
                        .overwrites = FLAGS_overwrite,
                        .batch_size = one_batch_size(world.size()),
                        .epochs = epochs(),
                        .spread = job_spread(world),
                        .timing_interval = ddl_options().dump_interval,
                        .memory = memory_wish(),
                        .take_requests = take_signal_requests};
  const SolverSpec spec = chosen_solver(world.root_files());
  const auto [device, seats] = open_device(world, spec.param);
  options.job = {.command = gflags::GetArgvs(),
                 .weights = options.weights,
                 .versions = versions(),
                 .seats = seats};
  if (is_given("run_dir")) options.job->run_dir = required("run_dir", FLAGS_run_dir);
  Solver solver(world, *device, spec, options);
  handle_stop_signals();
  world.barrier();
  if (world.is_root()) send_notice(Notice::training);
  try {
    solver.solve();
  } catch (const std::exception&) {
    // Destroying the solver would first wait for its disks, however long they hang.
    end_failed_job(world);
  }
}

}  // namespace learner::cli
