#include <glog/logging.h>

#include "base/outputs.hpp"
#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "cli/installation.hpp"
#include "distributed/comm/environment.hpp"
#include "monitor/observers.hpp"
#include "monitor/report.hpp"
#include "train/solver.hpp"

namespace learner::cli {

using train::Resume;

namespace {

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

void train_command(distributed::World& world) {
  const train::SolverOptions options{.weights = weights_files(),
                                     .resume = chosen_resume(),
                                     .overwrites = FLAGS_overwrite,
                                     .batch_size = one_batch_size(world.size()),
                                     .epochs = given_epochs(),
                                     .parallel = job_parallel_config(world),

                                     .memory = memory_options(),
                                     .take_requests = take_signal_requests};
  const caffe::SolverSpec spec = chosen_solver(world.root_files());
  const engine::OpenDevice opened =
      open_checked_device(world, spec.param, caffe::train_net(spec).settings);
  monitor::JobInfo job{.command = gflags::GetArgvs(),
                       .weights = options.weights,
                       .placements = opened.placements,
                       .timing_interval = ddl_options().dump_interval,
                       .owns_terminal = true};
  if (is_given("run_dir")) job.run_dir = required("run_dir", FLAGS_run_dir);
  train::Solver solver(world, *opened.device, spec, options);
  monitor::add_usual_observers(solver, options, job);
  handle_stop_signals();
  world.barrier();
  if (world.is_root()) distributed::send_notice(distributed::Notice::training);
  try {
    solver.solve();
  } catch (const std::exception&) {
    // Destroying the solver would first wait for its disks, however long they hang.
    end_failed_job(world);
  }
}

int report_command(const std::vector<std::string>& words) {
  if (words.empty())
    fail<UsageError>("give a run folder, as in `learner report snapshots/net_run`");
  std::vector<monitor::Run> all;
  all.reserve(words.size());
  for (const std::string& folder : words) all.push_back(monitor::read_run(folder));
  const Path output =
      is_given("output") ? Path(FLAGS_output) : all.front().folder / monitor::kReportFile;
  prepare_output(output);
  write_output(output, report_page(all));
  LOG(INFO) << "Wrote " << output.string();
  return 0;
}

}  // namespace learner::cli
