#pragma once

#include <optional>

#include "caffe/format/schema.hpp"
#include "cli/command_line.hpp"
#include "distributed/comm/world.hpp"

namespace learner::cli {

// Each runs on every rank, reads the flags, and throws if it fails.
void train_command(distributed::World& world);
void test_command(distributed::World& world);
void predict_command(distributed::World& world);
void extract_command(distributed::World& world);
void time_command(distributed::World& world);
void plan_command(distributed::World& world);
void export_command(distributed::World& world);
void device_query_command(distributed::World& world);
void selftest_command(distributed::World& world);

// These run outside any job. They take the arguments after their name, and return the exit status.
int new_command(const std::vector<std::string>& words);
int import_command(const std::vector<std::string>& words);
int launch_command(const std::vector<std::string>& words);
int report_command(const std::vector<std::string>& words);
int describe_host_command(const std::vector<std::string>& words);

// If --gpu names several GPUs and no launcher started this process, runs the same arguments on one
// rank per GPU, and returns that job's exit status.
std::optional<int> start_ranks_for_gpus(const std::vector<std::string>& arguments);

// What a launcher must know about a command.
struct JobKind {
  bool trains = false;
  // The phase in which it uses --model, or none if it reads none of the net's databases.
  std::optional<caffe::Phase> usual_phase = {};
};

// Sets and checks the flags of a job that is yet to be started.
JobKind read_job_arguments(const std::vector<std::string>& arguments);

// Ends the job for the exception that is being handled.
[[noreturn]] void end_failed_job(distributed::World& world);

// The whole `main` of `learner`.
int run_learner(int argc, char** argv);

struct Command {
  std::string name;
  Usage usage;  // A command without a summary is internal.
  void (*run_on_rank)(distributed::World&) = nullptr;
  int (*run_outside)(const std::vector<std::string>&) = nullptr;
  bool opens_device = true;
};

std::vector<Command> commands();

// What signals do to `learner`.

// Handles the signals that never end a training rank. Call it first, so that early signals are
// caught too.
void handle_snapshot_signals();

// Handles SIGINT and SIGTERM. Before this call they end the job at once, because it has nothing to
// save yet.
void handle_stop_signals();

// For the process that starts mpirun. A job that does not train has nothing to save.
void handle_launcher_signals(bool trains);

}  // namespace learner::cli
